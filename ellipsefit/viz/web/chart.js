// An SVG chart that fills its container: axes, a readout, and pointer and keyboard navigation.
import { createHtml, createSvg } from "./dom.js";
import { clamp, computeLogTicks, computeTicks, findMinimum } from "./numbers.js";
import { ARROW_DIRECTIONS, DRAG_THRESHOLD, ZOOM_FACTOR, computeWheelZoom } from "./viewer.js";

const MARGIN = { right: 14, top: 6, bottom: 32 }; // Screen pixels.
const CHARACTER_WIDTH = 7; // Screen pixels, of a tick label.
const TICK_SPACING = { x: 30, y: 24 }; // Minimum, in screen pixels.
const MIN_ZOOM_FRACTION = 1e-4; // Of the full x range.

const measureLabels = (ticks) => CHARACTER_WIDTH * Math.max(...ticks.map(([, label]) => label.length), 3);

export class Chart {
  cursorX = null; // The x value of a persistent vertical line.
  #activeStop = null;
  #scale = null;

  /**
   * `spec` has:
   * - `title`, and an optional `note` that the readout shows while no stop is active;
   * - `x`: {label, range, isLog}, and `y`: {label, getRange(xRange), minStep, isInverted};
   * - `hasEqualAspect`: whether one unit has the same length on both axes;
   * - `drawData(scale)`, which returns SVG elements; `scale` is {toX, toY, top, bottom};
   * - `stops`: points {x, y, text} in x order, which hovering and the arrow keys visit; without y, a stop is a vertical line;
   * - optional `findStop(x, unitsPerPixel)`, `onActivate(stop)`, and `onZoom(xRange)`, which enables zooming.
   */
  constructor(id, spec) {
    const help = ["← → read values", spec.onActivate && "click or Enter selects", spec.onZoom && "scroll or + − 0 zooms, drag pans"];
    this.spec = spec;
    this.xRange = spec.x.range;
    this.readout = createHtml("output");
    this.svg = createSvg("svg", { tabindex: 0, role: "application", "aria-label": `${spec.title}: ${help.filter(Boolean).join("; ")}` });
    const caption = createHtml("figcaption", {}, createHtml("b", { title: spec.title }, spec.title), this.readout);
    const area = createHtml("div", { class: "chart-area" }, this.svg);
    this.element = createHtml("figure", { id, class: spec.onActivate ? "linked" : "" }, caption, area);
    if (spec.onZoom) this.#enableZoom(caption);
    this.#addListeners();
    new ResizeObserver(() => this.render()).observe(area);
  }

  /** Compute the axis ranges and the mapping from data to SVG coordinates, at the current size. */
  #computeScale(width, height) {
    const { x, y, hasEqualAspect } = this.spec;
    const [top, bottom, right] = [MARGIN.top, height - MARGIN.bottom, width - MARGIN.right];
    const computeYTicks = (range) => computeTicks(...range, Math.max((bottom - top) / TICK_SPACING.y, 3), y.minStep);
    let [xRange, yRange] = [this.xRange, y.getRange(this.xRange)];
    const left = 24 + measureLabels(computeYTicks(yRange));
    if (hasEqualAspect) {
      const unitsPerPixel = Math.max((xRange[1] - xRange[0]) / (right - left), (yRange[1] - yRange[0]) / (bottom - top));
      const widenRange = ([low, high], pixels) => [-1, 1].map((side) => (low + high + side * pixels * unitsPerPixel) / 2);
      [xRange, yRange] = [widenRange(xRange, right - left), widenRange(yRange, bottom - top)];
    }
    const warpX = x.isLog ? Math.log : (value) => value;
    const [x0, x1] = xRange.map(warpX);
    const [y0, y1] = y.isInverted ? yRange.toReversed() : yRange;
    const computeXTicks = (spacing) => computeTicks(...xRange, Math.max((right - left) / spacing, 2), x.minStep);
    const xLabelWidth = measureLabels(computeXTicks(TICK_SPACING.x));
    return {
      left, right, top, bottom,
      unitsPerPixel: (x1 - x0) / (right - left),
      toX: (value) => left + ((warpX(value) - x0) / (x1 - x0)) * (right - left),
      toY: (value) => bottom - ((value - y0) / (y1 - y0)) * (bottom - top),
      xTicks: x.isLog ? computeLogTicks(...xRange) : computeXTicks(xLabelWidth + TICK_SPACING.x / 2),
      yTicks: computeYTicks(yRange),
    };
  }

  render() {
    const { clientWidth: width, clientHeight: height } = this.svg.parentElement;
    if (height <= MARGIN.top + MARGIN.bottom) return;
    const scale = (this.#scale = this.#computeScale(width, height));
    const { left, right, top, bottom, toX, toY } = scale;
    const createText = (text, x, y, anchor, extra) => createSvg("text", { x, y, "text-anchor": anchor, ...extra }, text);
    const createGridLine = (x1, y1, x2, y2) => createSvg("line", { class: "grid", x1, y1, x2, y2 });
    const clip = { x: left, y: top, width: right - left, height: bottom - top, viewBox: [left, top, right - left, bottom - top].join(" ") };
    this.markers = createSvg("g");
    this.svg.dataset.range = this.xRange.join(" ");
    this.svg.replaceChildren(
      ...scale.xTicks.flatMap(([x, label]) => [createGridLine(toX(x), top, toX(x), bottom + 3), createText(label, toX(x), bottom + 14, "middle")]),
      ...scale.yTicks.flatMap(([y, label]) => [createGridLine(left - 3, toY(y), right, toY(y)), createText(label, left - 5, toY(y) + 4, "end")]),
      createText(this.spec.x.label, (left + right) / 2, height - 4, "middle"),
      createText(this.spec.y.label, -height / 2, 11, "middle", { transform: "rotate(-90)" }),
      createSvg("svg", clip, ...this.spec.drawData(scale), this.markers),
    );
    this.#renderMarkers();
  }

  #renderMarkers() {
    if (!this.#scale) return;
    const { toX, toY, top, bottom } = this.#scale;
    const stop = this.#activeStop;
    const createLine = (x, className) => createSvg("line", { class: className, x1: toX(x), x2: toX(x), y1: top, y2: bottom });
    this.markers.replaceChildren();
    if (this.cursorX != null) this.markers.append(createLine(this.cursorX, "cursor"));
    if (stop?.y != null) this.markers.append(createSvg("circle", { class: "active", cx: toX(stop.x), cy: toY(stop.y), r: 4 }));
    else if (stop) this.markers.append(createLine(stop.x, "active"));
    this.readout.textContent = this.readout.title = stop?.text ?? this.spec.note ?? "";
  }

  setCursor(x) {
    this.cursorX = x;
    this.#renderMarkers();
  }

  #setActiveStop(stop) {
    this.#activeStop = stop;
    this.#renderMarkers();
  }

  /** Convert a pointer position to SVG coordinates and to an x value. The value is valid on linear axes only. */
  #locatePointer({ clientX, clientY }) {
    const box = this.svg.getBoundingClientRect();
    const [x, y] = [clientX - box.left, clientY - box.top];
    return { x, y, value: this.xRange[0] + (x - this.#scale.left) * this.#scale.unitsPerPixel };
  }

  #findStop(event) {
    const { x, y, value } = this.#locatePointer(event);
    const { toX, toY, unitsPerPixel } = this.#scale;
    const computeDistance = (stop) => Math.hypot(toX(stop.x) - x, stop.y == null ? 0 : toY(stop.y) - y);
    return this.spec.findStop?.(value, unitsPerPixel) ?? findMinimum(this.spec.stops, computeDistance);
  }

  /** Request the x range of width `span` that starts at `low`, clamped to the full range. */
  #requestRange(low, span) {
    const [min, max] = this.spec.x.range;
    span = clamp(span, MIN_ZOOM_FRACTION * (max - min), max - min);
    low = clamp(low, min, max - span);
    this.spec.onZoom([low, low + span]);
  }

  /** Zoom the x axis by `factor` about `anchor`: by default the cursor if it is in range, or else the center. */
  #zoomBy(factor, anchor) {
    const [low, high] = this.xRange;
    anchor ??= this.cursorX != null && this.cursorX >= low && this.cursorX <= high ? this.cursorX : (low + high) / 2;
    this.#requestRange(anchor - (anchor - low) / factor, (high - low) / factor);
  }

  #enableZoom(caption) {
    for (const [text, title, factor] of [["−", "Zoom out", 1 / ZOOM_FACTOR], ["+", "Zoom in", ZOOM_FACTOR]]) {
      const button = createHtml("button", { class: "plain", title: `${title} (or scroll over the chart)`, "aria-label": title }, text);
      button.onclick = () => this.#zoomBy(factor);
      caption.append(button);
    }
    const onWheel = (event) => {
      event.preventDefault();
      this.#zoomBy(computeWheelZoom(event), this.#locatePointer(event).value);
    };
    this.svg.addEventListener("wheel", onWheel, { passive: false });
    this.element.classList.add("wide");
  }

  #stepStop(step) {
    const { stops, onZoom } = this.spec;
    const current = this.#activeStop ?? stops.find(({ x }) => x === this.cursorX);
    const stop = stops[current ? clamp(stops.indexOf(current) + step, 0, stops.length - 1) : 0];
    const [low, high] = this.xRange;
    if (onZoom && stop && (stop.x < low || stop.x > high)) this.#requestRange(stop.x - (high - low) / 2, high - low);
    this.#setActiveStop(stop);
  }

  #addListeners() {
    const { svg, spec } = this;
    let press = null;
    svg.onpointerdown = ({ clientX }) => (press = { clientX, xRange: this.xRange, hasMoved: false });
    svg.onpointermove = (event) => {
      if (spec.onZoom && event.buttons && press && (press.hasMoved ||= Math.abs(event.clientX - press.clientX) >= DRAG_THRESHOLD)) {
        const [low, high] = press.xRange;
        svg.setPointerCapture(event.pointerId);
        this.#requestRange(low - (event.clientX - press.clientX) * this.#scale.unitsPerPixel, high - low);
      } else this.#setActiveStop(this.#findStop(event));
    };
    svg.onpointerleave = svg.onblur = () => this.#setActiveStop(null);
    svg.onclick = (event) => {
      if (press?.hasMoved) return;
      this.#setActiveStop(this.#findStop(event));
      if (this.#activeStop) spec.onActivate?.(this.#activeStop);
    };
    svg.onkeydown = (event) => {
      const step = ARROW_DIRECTIONS[event.key]?.[0];
      const zoomFactor = spec.onZoom && { "+": ZOOM_FACTOR, "=": ZOOM_FACTOR, "-": 1 / ZOOM_FACTOR, 0: MIN_ZOOM_FRACTION }[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (step) this.#stepStop(step);
      else if (zoomFactor) this.#zoomBy(zoomFactor);
      else if (event.key === "Enter" && this.#activeStop) spec.onActivate?.(this.#activeStop);
      else return;
      event.preventDefault();
      event.stopPropagation();
    };
  }
}
