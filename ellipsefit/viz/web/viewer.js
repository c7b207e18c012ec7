// A canvas that draws ellipses over an image, with pan and zoom. The center of the first pixel is at (0, 0).
import { clamp, findMinimum } from "./numbers.js";

// Line styles by an ellipse's `kind`. Kinds that share a page differ in dash pattern or width as well as in color.
export const STYLES = {
  detection: { color: "#ffb000" },
  hit: { color: "#56b4e9" },
  false: { color: "#f26b21", dash: [7, 3], width: 2 },
  miss: { color: "#f0e442", dash: [3, 2], width: 2 },
  matched: { color: "#ffffff", width: 0.75 },
  label: { color: "#3cc8ff", width: 2 },
  suggestion: { color: "#ffffff", dash: [5, 3], width: 1.75 },
  selected: { color: "#ff4fd8", width: 2 },
};
export const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
export const DRAG_THRESHOLD = 4; // Screen pixels of pointer travel that turn a click into a drag.
const TOUCH_DRAG_THRESHOLD = 10; // Screen pixels.
const DEFAULT_LINE_WIDTH = 1.25; // Screen pixels.
const MAX_STYLED_ELLIPSES = 1200; // With more in view, casings and dashes are dropped for speed.
const HIT_TOLERANCE = 6; // Screen pixels outside a rim.
const MAX_ZOOM = 128; // Screen pixels per image pixel.
export const ZOOM_FACTOR = 1.6; // Per key press.
const PAN_STEP = 60; // Screen pixels per key press.
const RIM_SAMPLE_COUNT = 360;

/** Convert an image point to [u, v]: its offsets from an ellipse's center along the axes `a` and `b`. */
export function toEllipseFrame({ cx, cy, theta }, { x, y }) {
  const [cos, sin] = [Math.cos(theta), Math.sin(theta)];
  return [(x - cx) * cos + (y - cy) * sin, (y - cy) * cos - (x - cx) * sin];
}

/** Invert `toEllipseFrame`. */
export function fromEllipseFrame({ cx, cy, theta }, u, v) {
  const [cos, sin] = [Math.cos(theta), Math.sin(theta)];
  return { x: cx + u * cos - v * sin, y: cy + u * sin + v * cos };
}

/** Approximate the signed distance from an ellipse's rim to `point`, in image pixels; negative inside. */
function computeRimDistance(ellipse, point) {
  const [u, v] = toEllipseFrame(ellipse, point);
  return (Math.hypot(u / ellipse.a, v / ellipse.b) - 1) * ellipse.b;
}

export const computeWheelZoom = ({ deltaY, deltaMode }) => Math.exp(-deltaY / (deltaMode ? 15 : 400));

export class Viewer {
  ellipses = [];
  selected = null;
  isOverlayVisible = true;
  size = { width: 1, height: 1 };
  view = { x: 0, y: 0, zoom: 1 }; // The image point at the canvas center, and screen pixels per image pixel.
  #isFitted = true;
  #animationFrame = null;

  /**
   * `hooks.drawBackground(context)` and `hooks.drawForeground(context)` draw below and above the ellipses.
   * `hooks.onClick(point, event)` receives single clicks; a double-click counts as one.
   * `hooks.startDrag(point, event)`, if present, may return {move(point), drop(point), cancel()} to replace panning.
   */
  constructor(canvas, hooks) {
    Object.assign(this, { canvas, hooks });
    new ResizeObserver(() => (this.#isFitted ? this.fitImage() : this.redraw())).observe(canvas);
    this.#addListeners();
  }

  /** Show an image of the given size. With `keepView`, pan and zoom stay if the size is unchanged. */
  openImage({ width, height }, keepView = false) {
    const isSameSize = width === this.size.width && height === this.size.height;
    this.size = { width, height };
    if (keepView && isSameSize) this.redraw();
    else this.fitImage();
  }

  get #fitZoom() {
    return Math.min(this.canvas.clientWidth / this.size.width, this.canvas.clientHeight / this.size.height) || 1;
  }

  #clampZoom(zoom) {
    return clamp(zoom, this.#fitZoom / 4, Math.max(MAX_ZOOM, this.#fitZoom));
  }

  setView(x, y, zoom = this.view.zoom) {
    zoom = this.#clampZoom(zoom);
    this.view = { x: clamp(x, -0.5, this.size.width - 0.5), y: clamp(y, -0.5, this.size.height - 0.5), zoom };
    this.#isFitted = false;
    this.canvas.classList.toggle("zoomed", zoom > this.#fitZoom * 1.01);
    this.canvas.dataset.view = [this.view.x, this.view.y, zoom].join(" ");
    this.redraw();
  }

  fitImage() {
    this.setView((this.size.width - 1) / 2, (this.size.height - 1) / 2, this.#fitZoom);
    this.#isFitted = true;
  }

  /** Multiply the zoom by `factor`, keeping the image point `anchor` fixed on the screen. */
  zoomBy(factor, anchor) {
    const { x, y, zoom } = this.view;
    const ratio = zoom / this.#clampZoom(zoom * factor);
    this.setView(anchor.x + (x - anchor.x) * ratio, anchor.y + (y - anchor.y) * ratio, zoom / ratio);
  }

  /** Zoom one step in (+1) or out (-1) about the view center; or about the selected rim, if the view would end up inside it. */
  stepZoom(direction) {
    const { selected, view } = this;
    const factor = ZOOM_FACTOR ** direction;
    let anchor = view;
    if (selected && direction > 0 && computeRimDistance(selected, view) < 0) {
      const [, top, right] = this.bounds;
      const computeOffset = ({ x, y }) => Math.max(Math.abs(x - view.x) / (right - view.x), Math.abs(y - view.y) / (view.y - top));
      const angles = Array.from({ length: RIM_SAMPLE_COUNT }, (_, index) => (2 * Math.PI * index) / RIM_SAMPLE_COUNT);
      const rim = angles.map((angle) => fromEllipseFrame(selected, selected.a * Math.cos(angle), selected.b * Math.sin(angle)));
      const nearest = findMinimum(rim, computeOffset);
      const offset = computeOffset(nearest); // 1 at the edge of the view.
      if (offset < 1 && offset * factor > 0.9) anchor = nearest;
    }
    this.zoomBy(factor, anchor);
  }

  stepPan([dx, dy]) {
    this.setView(this.view.x + (dx * PAN_STEP) / this.view.zoom, this.view.y + (dy * PAN_STEP) / this.view.zoom);
  }

  zoomToEllipse({ cx, cy, a }) {
    const side = Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
    this.setView(cx, cy, Math.max(side / Math.max(6 * a, 80), this.#fitZoom));
  }

  /** [left, top, right, bottom] of the viewport, in image pixels. */
  get bounds() {
    const { x, y, zoom } = this.view;
    const [dx, dy] = [this.canvas.clientWidth / zoom / 2, this.canvas.clientHeight / zoom / 2];
    return [x - dx, y - dy, x + dx, y + dy];
  }

  /** Keep the ellipses whose centers lie in the viewport, or within `margin` major semi-axes of it. */
  filterVisible(ellipses, margin = 0) {
    const [left, top, right, bottom] = this.bounds;
    return ellipses.filter(({ cx, cy, a }) => Math.max(left - cx, cx - right, top - cy, cy - bottom) <= margin * a);
  }

  toScreen({ x, y }) {
    const { view, canvas } = this;
    return { x: (x - view.x) * view.zoom + canvas.clientWidth / 2, y: (y - view.y) * view.zoom + canvas.clientHeight / 2 };
  }

  toImage({ clientX, clientY }) {
    const [box, [left, top]] = [this.canvas.getBoundingClientRect(), this.bounds];
    return { x: left + (clientX - box.left) / this.view.zoom, y: top + (clientY - box.top) / this.view.zoom };
  }

  /** Convert [left, top, right, bottom] in image pixels to [x, y, width, height] in screen pixels. */
  toScreenRectangle([left, top, right, bottom]) {
    const [start, end] = [this.toScreen({ x: left, y: top }), this.toScreen({ x: right, y: bottom })];
    return [start.x, start.y, end.x - start.x, end.y - start.y];
  }

  /** Find the ellipse whose rim is nearest to `point`, of those that contain it or pass within `HIT_TOLERANCE`. */
  findEllipseAt(point, ellipses = this.ellipses) {
    return findMinimum(ellipses, (ellipse) => {
      const distance = computeRimDistance(ellipse, point);
      return distance * this.view.zoom < HIT_TOLERANCE ? Math.abs(distance) : Infinity;
    });
  }

  /** Draw `bitmap` over a rectangle of image pixels. Full-resolution pixels are drawn as blocks; downsampled ones are interpolated. */
  drawBitmap(context, bitmap, left, top, width, height) {
    if (!bitmap.naturalWidth) return;
    context.imageSmoothingEnabled = bitmap.naturalWidth < width || this.view.zoom < 1;
    // Edges on whole device pixels leave no seam between tiles.
    const roundToDevice = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
    const [x, y, screenWidth, screenHeight] = this.toScreenRectangle([left - 0.5, top - 0.5, left + width - 0.5, top + height - 0.5]);
    const [x0, y0, x1, y1] = [x, y, x + screenWidth, y + screenHeight].map(roundToDevice);
    context.drawImage(bitmap, x0, y0, x1 - x0, y1 - y0);
  }

  /** Draw `text` just inside the top of an ellipse. */
  drawCaption(context, { cx, cy, a, b, theta }, text) {
    Object.assign(context, { font: "11px system-ui", textAlign: "center", lineJoin: "round" });
    Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 3 });
    const { x, y } = this.toScreen({ x: cx, y: cy - Math.hypot(a * Math.sin(theta), b * Math.cos(theta)) });
    context.strokeText(text, x, y + 13);
    context.fillText(text, x, y + 13);
  }

  /** Start loading an image from `src`, and redraw once it has loaded. */
  loadBitmap(src) {
    return Object.assign(new Image(), { onload: () => this.redraw(), src });
  }

  redraw() {
    this.#animationFrame ??= requestAnimationFrame(() => {
      this.#animationFrame = null;
      this.#drawScene();
    });
  }

  #drawScene() {
    const { canvas, hooks, selected } = this;
    Object.assign(canvas, { width: canvas.clientWidth * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    hooks.drawBackground(context);
    if (!this.isOverlayVisible) return;
    const visible = this.filterVisible(this.ellipses, 1).filter((ellipse) => ellipse !== selected);
    for (const group of Map.groupBy(visible, ({ kind, style }) => kind + JSON.stringify(style)).values()) {
      this.strokeEllipses(context, group, { ...STYLES[group[0].kind], ...group[0].style }, visible.length > MAX_STYLED_ELLIPSES);
    }
    if (selected) this.strokeEllipses(context, [selected], { ...STYLES[selected.kind], ...STYLES.selected });
    hooks.drawForeground(context);
  }

  strokeEllipses(context, ellipses, { color, dash = [], width = DEFAULT_LINE_WIDTH }, isPlain = false) {
    const passes = isPlain ? [[color, 1]] : [["#0009", width + 1.5], [color, width]];
    context.setLineDash(isPlain ? [] : dash);
    for ([context.strokeStyle, context.lineWidth] of passes) {
      for (const { cx, cy, a, b, theta } of ellipses) {
        const { x, y } = this.toScreen({ x: cx, y: cy });
        context.beginPath();
        context.ellipse(x, y, a * this.view.zoom, b * this.view.zoom, theta, 0, 2 * Math.PI);
        context.stroke();
      }
    }
    context.setLineDash([]);
  }

  #addListeners() {
    const { canvas, hooks } = this;
    const pointers = new Map(); // The latest event of each pressed pointer, by pointerId.
    const computeDistance = (first, second) => Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
    let [hasMoved, drag, release] = [false, null, null];
    const cancelDrag = () => {
      drag?.cancel();
      [hasMoved, drag] = [true, null];
    };
    canvas.onpointerdown = (event) => {
      if (event.button > 1) return;
      if (pointers.size) cancelDrag(); // A second finger starts a pinch.
      else [hasMoved, drag] = [false, event.button ? null : hooks.startDrag?.(this.toImage(event), event)];
      pointers.set(event.pointerId, event);
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const previous = pointers.get(event.pointerId);
      const threshold = event.pointerType === "touch" ? TOUCH_DRAG_THRESHOLD : DRAG_THRESHOLD;
      if (!previous || (!hasMoved && computeDistance(event, previous) < threshold)) return;
      hasMoved = true;
      pointers.set(event.pointerId, event);
      const other = pointers.values().find((pointer) => pointer !== event);
      if (other) return this.zoomBy(computeDistance(event, other) / computeDistance(previous, other), this.toImage(other));
      const [from, to] = [this.toImage(previous), this.toImage(event)];
      if (drag) drag.move(to);
      else this.setView(this.view.x + from.x - to.x, this.view.y + from.y - to.y);
    };
    canvas.onpointercancel = (event) => pointers.delete(event.pointerId) && cancelDrag();
    canvas.onpointerup = (event) => {
      release = event; // Unlike the click event that follows, it has fractional coordinates.
      if (pointers.delete(event.pointerId) && hasMoved) drag?.drop(this.toImage(event));
    };
    canvas.onclick = (event) => !hasMoved && event.detail < 2 && hooks.onClick(this.toImage(release ?? event), event);
    const onWheel = (event) => {
      event.preventDefault();
      this.zoomBy(computeWheelZoom(event), this.toImage(event));
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
  }
}
