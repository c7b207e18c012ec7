"""The frames in a directory by key, and their display tiles."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Lock

import cv2
import numpy as np

from ellipsefit.batch.inputs import discover_inputs
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.resampling import resize_image
from ellipsefit.io.frame import Frame
from ellipsefit.io.images import count_frames, iter_frames
from ellipsefit.labels.index import ImageIndex, format_frame_key, parse_frame_key

TILE_SIZE = 512  # Pixels. As in tiles.js.
MAX_CACHE_BYTES, MAX_CACHED_FRAMES = 600_000_000, 200
CONTRAST_SAMPLE_SIZE = 500  # Pixels along the longer side, from which the quantiles are computed.
# The fractions of pixels that saturate at each end: by default in images of over 8 bits, and with Stretch.
DEFAULT_SATURATION, STRETCH_SATURATION = 0.001, 0.02


class DisplayFrame:
    """A frame, and the levels of its image pyramid that have been requested."""

    def __init__(self, key: str, frame: Frame) -> None:
        self.key, self.frame, self._pyramid = key, frame, {0: frame.pixels}

    @cached_property
    def intensity_ranges(self) -> dict[str, list[float]]:
        """The ``full`` intensity range, the ``default`` display range, and a ``stretched`` range within that."""
        pixels = self.frame.pixels
        step, is_8_bit = max(pixels.shape) // CONTRAST_SAMPLE_SIZE + 1, pixels.dtype == np.uint8

        def compute_range(saturation: float, fallback: list[float]) -> list[float]:
            low, high = np.nanquantile(pixels[::step, ::step], [saturation, 1 - saturation]).tolist()
            return [low, high] if high > low else fallback

        extent = [float(np.nanmin(pixels)), float(np.nanmax(pixels))]
        full, robust = [0.0, 255.0] if is_8_bit else extent, compute_range(DEFAULT_SATURATION, extent)
        stretched = compute_range(STRETCH_SATURATION, robust if robust[1] > robust[0] else full)
        return {"full": full, "default": full if is_8_bit else robust, "stretched": stretched}

    def render_tile(self, level: int, column: int, row: int, black: float, white: float) -> bytes:
        """Encode a tile of the frame, downsampled by ``2**level``, as a PNG that maps `black` to 0, `white` to 255."""
        if level not in self._pyramid:
            self._pyramid[level] = resize_image(self.frame.pixels, 0.5**level)
        top, left = row * TILE_SIZE, column * TILE_SIZE
        pixels = self._pyramid[level][top : top + TILE_SIZE, left : left + TILE_SIZE]
        if not pixels.size:
            raise EllipseFitError(f"{self.key}: the tile at {level=}, {column=}, {row=} lies outside the image")
        normalized = np.nan_to_num((pixels.astype(np.float32) - black) / (white - black or 1)).clip(0, 1)
        tile = (255 * normalized + 0.5).astype(np.uint8)
        return cv2.imencode(".png", tile[..., ::-1] if tile.ndim == 3 else tile)[1].tobytes()


class ImageDirectory:
    """The input files under a directory. Recent frames are cached, and a video stays open at the last frame read."""

    def __init__(self, directory: Path) -> None:
        self.directory = ImageIndex.from_label_path(directory).directory
        self.inputs, root = discover_inputs([self.directory]), self.directory.resolve()
        internal = [file for file in self.inputs.files if file.path.resolve().is_relative_to(root)]
        if external_count := len(self.inputs.files) - len(internal):
            self.inputs.warnings.append(f"skipped {external_count} symbolic links to files outside {directory}")
        if not internal:
            raise EllipseFitError(f"{directory}: no images or videos found, other than links to files outside it")
        self.inputs.files = internal
        self.paths = {file.name: file.path for file in internal}
        self._cache: OrderedDict[tuple[str, int], DisplayFrame] = OrderedDict()
        self._reader: tuple[str, int, Iterator[Frame]] = ("", 0, iter(()))  # File name, next index, and its frames.
        self._frame_counts: dict[str, int] = {}
        self._lock = Lock()

    def __getitem__(self, key: str) -> DisplayFrame:
        name, frame_index = (key, None) if key in self.paths else parse_frame_key(key)
        if name not in self.paths:
            raise EllipseFitError(f"there is no image {name!r} in {self.directory}")
        with self._lock:
            if (cache_key := (name, frame_index or 0)) not in self._cache:
                self._decode_until(*cache_key)
            self._cache.move_to_end(cache_key)
            return self._cache[cache_key]

    def _decode_until(self, name: str, frame_index: int) -> None:
        open_name, start, frames = self._reader
        if open_name != name or start > frame_index:
            start, frames = 0, iter_frames(self.paths[name])
        self._reader = "", 0, iter(())
        for index in range(start, frame_index + 1):
            if (frame := next(frames, None)) is None:
                raise EllipseFitError(f"{name}: there is no frame {frame_index}; the last is {index - 1}")
            self._cache[name, index] = DisplayFrame(format_frame_key(name, frame.frame_index), frame)
            self._cache.move_to_end((name, index))
            while self._is_cache_full():
                self._cache.popitem(last=False)
        self._reader = name, frame_index + 1, frames

    def _is_cache_full(self) -> bool:
        byte_count = sum(entry.frame.pixels.nbytes for entry in self._cache.values())
        return len(self._cache) > (MAX_CACHED_FRAMES if byte_count < MAX_CACHE_BYTES else 1)

    def count_frames(self, name: str) -> int:
        """Count the frames of the file `name`."""
        if name not in self._frame_counts:
            self._frame_counts[name] = count_frames(self.paths[name])
        return self._frame_counts[name]

    def sample_frames(self, stride: int, skipped_keys: set[str]) -> Iterator[tuple[str, Frame]]:
        """Yield (key, frame) from the readable files in random order: of each, up to `stride` frames `stride` apart."""
        for name in np.random.default_rng().permutation(list(self.paths.keys() - skipped_keys)).tolist():
            with suppress(EllipseFitError):
                for frame in islice(iter_frames(self.paths[name]), 0, stride * stride, stride):
                    if (key := format_frame_key(name, frame.frame_index)) not in skipped_keys:
                        yield key, frame
