// The image under the labels, loaded in tiles at the resolution that the zoom needs.

const TILE_SIZE = 512; // Pixels. As in images.py.
const CACHE_SIZE = 200; // Tiles.

export class TileLayer {
  #cache = new Map(); // By URL, from least to most recently used.

  /** Draw the frame's coarsest pyramid level, which loads first, and then the level for the current zoom. */
  drawTiles(viewer, context, { key, width, height }, [black, white]) {
    const coarsestLevel = Math.max(Math.ceil(Math.log2(Math.max(width, height) / TILE_SIZE)), 0);
    const zoomLevel = Math.min(Math.max(Math.floor(-Math.log2(viewer.view.zoom * devicePixelRatio)), 0), coarsestLevel);
    const [left, top, right, bottom] = viewer.bounds;
    for (const level of new Set([coarsestLevel, zoomLevel])) {
      const [scale, side] = [2 ** level, TILE_SIZE * 2 ** level];
      const computeIndexRange = (start, end, size) => [start, Math.min(end + 1, size - scale)].map((value) => Math.floor(Math.max(value, 0) / side));
      const [[firstColumn, lastColumn], [firstRow, lastRow]] = [computeIndexRange(left, right, width), computeIndexRange(top, bottom, height)];
      for (let row = firstRow; row <= lastRow; row++) {
        for (let column = firstColumn; column <= lastColumn; column++) {
          const tile = this.#getTile(viewer, `tile?${new URLSearchParams({ key, level, column, row, black, white })}`);
          viewer.drawBitmap(context, tile, column * side, row * side, tile.naturalWidth * scale, tile.naturalHeight * scale);
        }
      }
    }
  }

  /** Drop the tiles that failed to load, so that they are requested again. */
  dropFailedTiles() {
    for (const [url, tile] of this.#cache) if (!tile.naturalWidth) this.#cache.delete(url);
  }

  #getTile(viewer, url) {
    const tile = this.#cache.get(url) ?? viewer.loadBitmap(url);
    this.#cache.delete(url);
    this.#cache.set(url, tile);
    if (this.#cache.size > CACHE_SIZE) this.#cache.delete(this.#cache.keys().next().value);
    return tile;
  }
}
