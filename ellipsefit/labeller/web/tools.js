// The pointer tools: click an object, drag out an ellipse, click points on a rim, and mark a finished region.
import { NO_SELECTION, containsPoint } from "./annotations.js";
import { callApi, enqueueUserAction, showMessage } from "./api.js";
import { clamp, findMinimum, formatCount } from "./viz/numbers.js";
import { STYLES, fromEllipseFrame, toEllipseFrame } from "./viz/viewer.js";

export const TOOL_HINTS = {
  click: "Dashed ellipses are the model's suggestions: click one to select it, then Accept or Remove it. Click an object that has none to label it.",
  draw: "Drag across an object, from rim to rim. Then adjust it by its handles, or Snap (S) it.",
  points: "Click five or more points on the rim, or three for a circle, then press Enter.",
  region: "Drag a rectangle in which every object has its label. Click a finished region to reopen it.",
};
export const FINISHED_STYLE = { color: "#5dff5d", width: 2.5 };
const HANDLE_RADIUS = 4; // Screen pixels.
const HANDLE_TOLERANCE = { mouse: 8, touch: 18 }; // Screen pixels.
const ROTATION_HANDLE_OFFSET = 22; // Screen pixels beyond the rim.
const MIN_SEMI_AXIS = 0.5; // Pixels.
const MIN_POINT_COUNT = 3;
const SAME_RIM_TOLERANCE = 0.1; // Of the minor semi-axis.

const isSameRim = (first, second) =>
  Math.hypot(first.cx - second.cx, first.cy - second.cy, first.a - second.a, first.b - second.b) < SAME_RIM_TOLERANCE * second.b;

export class Tools {
  tool = "click";
  points = [];
  #preview = null; // The ellipse that is being dragged.
  #rectangle = null; // The region that is being dragged.
  #candidates = null; // {key, rims, label}: the rims around the last click, and the label that cycles through them.

  constructor(annotations, viewer) {
    Object.assign(this, { annotations, viewer });
  }

  selectTool(tool) {
    Object.assign(this, { tool, points: [] });
    this.annotations.selectEllipse(null);
    showMessage(TOOL_HINTS[tool]);
  }

  /** Apply the current tool at `point`. With `ignoreExisting`, the click tool adds a label even inside another ellipse. */
  async handleClick(point, ignoreExisting = false) {
    const { annotations, viewer } = this;
    const { width, height, regions } = annotations.frame;
    if (!containsPoint([-0.5, -0.5, width - 0.5, height - 0.5], point)) return annotations.selectEllipse(null);
    if (this.tool === "points") return this.#setPoints([...this.points, [point.x, point.y]]);
    if (this.tool === "region") {
      const remaining = regions?.filter((region) => !containsPoint(region, point));
      return remaining?.length < regions?.length && annotations.setRegions(remaining, "Reopened a region.");
    }
    const target = ignoreExisting ? null : viewer.findEllipseAt(point);
    if (this.tool === "draw" || (target && target !== annotations.selected)) return annotations.selectEllipse(target);
    if (target) return target.kind === "label" ? this.cycleRim(point) : annotations.addLabels([target]);

    annotations.selectEllipse(null);
    const rims = await this.#findRims(point);
    const rim = rims.find((candidate) => !annotations.labels.some((label) => isSameRim(candidate, label)));
    if (!rim) return showMessage("No object was found there. To label one, Drag (D) across it or click Points (P) on its rim.");
    await annotations.addLabels([rim]);
    this.#candidates = { key: annotations.frame.key, rims, label: annotations.selected };
  }

  /** Request the rims around a point, likeliest first. Their predicted class is dropped, since the page has not shown it. */
  async #findRims({ x, y }) {
    const { key, width, height } = this.annotations.frame;
    const rims = await callApi("rims", { key, points: [[clamp(x, 0, width - 1), clamp(y, 0, height - 1)]] });
    return rims.map(({ className, ...geometry }) => geometry);
  }

  /** Move the selected ellipse to the next rim around `point`, by default its center. */
  async cycleRim(point) {
    const { selected, frame } = this.annotations;
    if (!selected) return showMessage(NO_SELECTION);
    const isCached = this.#candidates?.key === frame.key && isSameRim(selected, this.#candidates.label);
    const rims = isCached ? this.#candidates.rims : await this.#findRims(point ?? { x: selected.cx, y: selected.cy });
    const { cx, cy, a, b, theta } = selected;
    if (!rims.some((rim) => isSameRim(rim, selected))) rims.unshift({ cx, cy, a, b, theta });
    if (rims.length < 2) return showMessage("No other rim was found there. Drag the handles to adjust this one.");
    const index = (rims.findIndex((rim) => isSameRim(rim, selected)) + 1) % rims.length;
    await this.annotations.changeSelected(rims[index], `Moved it to rim ${index + 1} of ${rims.length}.`);
    this.#candidates = { key: frame.key, rims, label: this.annotations.selected };
  }

  #setPoints(points) {
    this.points = points;
    this.annotations.selectEllipse(null);
    showMessage(`${formatCount(points.length, "point")}. Enter fits an ellipse to five or more, or a circle to three. Backspace removes the last.`);
  }

  removeLastPoint() {
    this.#setPoints(this.points.slice(0, -1));
  }

  async fitPoints() {
    if (this.points.length < MIN_POINT_COUNT) return showMessage(TOOL_HINTS.points);
    await this.annotations.addLabels(await callApi("fit", { points: this.points }));
    this.points = [];
    this.annotations.onChange(false);
  }

  async snapSelected() {
    const { selected, frame } = this.annotations;
    if (!selected) return showMessage(NO_SELECTION);
    const [snapped] = await callApi("snap", { key: frame.key, shape: selected });
    if (!snapped) return showMessage("No rim was found near the selected ellipse.");
    const { className, ...geometry } = snapped;
    return this.annotations.changeSelected(geometry, "Snapped it to the nearest rim.");
  }

  /** Return an ellipse's handles: {x, y, cursor, getChanges(point, start)}. One that is small on the screen can only be moved. */
  #getHandles(ellipse) {
    const { cx, cy, a, b } = ellipse;
    const { zoom } = this.viewer.view;
    const move = { x: cx, y: cy, cursor: "move", getChanges: ({ x, y }, start) => ({ cx: cx + x - start.x, cy: cy + y - start.y }) };
    if (Math.min(a, b) * zoom < 3 * HANDLE_RADIUS) return [move];
    const toAxisPoint = (axis, offset) => fromEllipseFrame(ellipse, ...(axis === "a" ? [offset, 0] : [0, offset]));
    // The opposite end of the axis stays fixed, so that each side can be aligned with its edge in turn.
    const createResizeHandle = (axis, side) => ({
      ...toAxisPoint(axis, side * ellipse[axis]),
      cursor: "pointer",
      getChanges: (point) => {
        const end = Math.max(side * toEllipseFrame(ellipse, point)[+(axis === "b")], 2 * MIN_SEMI_AXIS - ellipse[axis]);
        const { x, y } = toAxisPoint(axis, (side * (end - ellipse[axis])) / 2);
        return { cx: x, cy: y, [axis]: (end + ellipse[axis]) / 2 };
      },
    });
    const getRotation = ({ x, y }) => ({ theta: Math.atan2(y - cy, x - cx) });
    const rotate = { ...toAxisPoint("a", a + ROTATION_HANDLE_OFFSET / zoom), isRound: true, cursor: "pointer", getChanges: getRotation };
    return [move, rotate, ...[1, -1].flatMap((side) => [createResizeHandle("a", side), createResizeHandle("b", side)])];
  }

  /** Find the selected ellipse's handle at `point`. */
  findHandle(point, pointerType) {
    const { selected } = this.annotations;
    if (!selected || !this.viewer.isOverlayVisible) return undefined;
    const tolerance = (HANDLE_TOLERANCE[pointerType] ?? HANDLE_TOLERANCE.mouse) / this.viewer.view.zoom;
    return findMinimum(this.#getHandles(selected), ({ x, y }) => {
      const distance = Math.hypot(x - point.x, y - point.y);
      return distance < tolerance ? distance : Infinity;
    });
  }

  /** Return the drag that starts at `start`, in the form that `Viewer` expects; or null to pan. */
  startDrag(start, { pointerType }) {
    const { annotations } = this;
    const { selected } = annotations;
    const handle = this.findHandle(start, pointerType);
    if (handle) {
      const saveChanges = (point) => annotations.changeSelected(handle.getChanges(point, start), "Adjusted it.");
      return this.#createDrag((point) => (this.#preview = { ...selected, ...handle.getChanges(point, start) }), saveChanges);
    }
    if (this.tool === "region") {
      const toRectangle = ({ x, y }) => [Math.min(x, start.x), Math.min(y, start.y), Math.max(x, start.x), Math.max(y, start.y)];
      return this.#createDrag((point) => (this.#rectangle = toRectangle(point)), (point) => this.finishRegion(toRectangle(point)));
    }
    if (this.tool !== "draw") return null;
    const toCircle = ({ x, y }) => {
      const radius = Math.max(Math.hypot(x - start.x, y - start.y) / 2, MIN_SEMI_AXIS);
      return { cx: (x + start.x) / 2, cy: (y + start.y) / 2, a: radius, b: radius, theta: Math.atan2(y - start.y, x - start.x) };
    };
    return this.#createDrag((point) => (this.#preview = toCircle(point)), (point) => annotations.addLabels([toCircle(point)]));
  }

  #createDrag(updatePreview, saveResult) {
    const cancel = () => {
      this.#preview = this.#rectangle = null;
      this.viewer.redraw();
    };
    const move = (point) => {
      updatePreview(point);
      this.viewer.redraw();
    };
    return { move, cancel, drop: (point) => enqueueUserAction(() => Promise.try(saveResult, point).finally(cancel)) };
  }

  /** Mark [left, top, right, bottom], clipped to the frame, as finished. */
  async finishRegion(sides) {
    const { width, height, regions } = this.annotations.frame;
    if (!regions) return showMessage("The whole image is already finished. F reopens it.");
    const region = sides.map((side, index) => clamp(Math.round(side), 0, (index % 2 ? height : width) - 1));
    if (region[0] === region[2] || region[1] === region[3]) return showMessage("That rectangle covers no part of the image.");
    Object.assign(this, { tool: "click", points: [] });
    await this.annotations.setRegions([...regions, region], "Finished a region.");
  }

  /** Draw the finished regions, the drag preview, the clicked points and the selected ellipse's handles. */
  drawOverlay(context) {
    const { annotations, viewer } = this;
    const { regions, width, height } = annotations.frame;
    Object.assign(context, { strokeStyle: FINISHED_STYLE.color, lineWidth: FINISHED_STYLE.width });
    for (const region of [...(regions ?? [[-0.5, -0.5, width - 0.5, height - 0.5]]), this.#rectangle].filter(Boolean)) {
      context.strokeRect(...viewer.toScreenRectangle(region));
    }
    if (this.#preview) viewer.strokeEllipses(context, [this.#preview], STYLES.selected);
    const active = this.#preview ?? annotations.selected;
    Object.assign(context, { fillStyle: STYLES.selected.color, strokeStyle: "#000", lineWidth: 1 });
    for (const marker of [...(active ? this.#getHandles(active) : []), ...this.points.map(([x, y]) => ({ x, y, isRound: true }))]) {
      const { x, y } = viewer.toScreen(marker);
      context.beginPath();
      context.roundRect(x - HANDLE_RADIUS, y - HANDLE_RADIUS, 2 * HANDLE_RADIUS, 2 * HANDLE_RADIUS, marker.isRound ? HANDLE_RADIUS : 0);
      context.fill();
      context.stroke();
    }
  }
}
