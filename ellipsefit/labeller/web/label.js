// The labeller's entry point: its state, its commands, and the polling that keeps it current.
import { Annotations, NO_SELECTION } from "./annotations.js";
import { callApi, clearErrors, enqueueTask, enqueueUserAction, showMessage } from "./api.js";
import { installCommands } from "./commands.js";
import { describeProgress, renderClasses, renderCurrentClass, renderFiles, renderLegend, renderStatus } from "./panels.js";
import { TileLayer } from "./tiles.js";
import { TOOL_HINTS, Tools } from "./tools.js";
import { $ } from "./viz/dom.js";
import { formatCount, formatSignificant } from "./viz/numbers.js";
import { ARROW_DIRECTIONS, Viewer } from "./viz/viewer.js";

const POLL_INTERVAL = 400; // Milliseconds.
const NUDGE_STEP = 2; // Screen pixels per key press.
const ROTATION_STEP = Math.PI / 36; // Radians per key press.
const MIN_CAPTIONED_RADIUS = 16; // Screen pixels of minor semi-axis.

const state = {
  overview: { names: [], classes: [], annotated: [] },
  status: null, // Null until the first poll succeeds.
  reportedJobId: 0, // The last job whose final message has been shown.
  fileName: null,
  displayRange: [0, 255],
};
const tiles = new TileLayer();
const annotations = new Annotations(renderFrame);
const viewer = new Viewer($("stage"), {
  drawBackground: (context) => annotations.frame && tiles.drawTiles(viewer, context, annotations.frame, state.displayRange),
  drawForeground,
  onClick: (point, { shiftKey }) => enqueueEdit(() => tools.handleClick(point, shiftKey)),
  startDrag: (point, event) => annotations.frame && viewer.isOverlayVisible && tools.startDrag(point, event),
});
const tools = new Tools(annotations, viewer);

function drawForeground(context) {
  if (!annotations.frame) return;
  for (const ellipse of viewer.filterVisible(viewer.ellipses)) {
    if (ellipse.b * viewer.view.zoom >= MIN_CAPTIONED_RADIUS) viewer.drawCaption(context, ellipse, annotations.getClass(ellipse));
  }
  tools.drawOverlay(context);
}

/** Enqueue an action that changes annotations. It is refused while they are hidden. */
function enqueueEdit(action) {
  enqueueUserAction(() => annotations.frame && (viewer.isOverlayVisible ? action() : showMessage("The ellipses are hidden. Press H to show and edit them.")));
}

function setDisplayRange(range) {
  state.displayRange = [$("black").value, $("white").value] = range;
  [$("black-value").textContent, $("white-value").textContent] = range.map((value) => formatSignificant(value, Math.abs(value) < 1000 ? 3 : 5));
  $("stretch").ariaPressed = String(isStretched());
  viewer.redraw();
}

function isStretched() {
  const { stretched, default: initial } = annotations.frame.ranges;
  return String(state.displayRange) === String(stretched) && String(stretched) !== String(initial);
}

function toggleStretch() {
  const { ranges } = annotations.frame;
  setDisplayRange(isStretched() ? ranges.default : ranges.stretched);
  showMessage(`Intensities from ${$("black-value").textContent} to ${$("white-value").textContent} are displayed as black to white.`);
}

function renderFileList() {
  renderFiles(state.overview, [state.fileName, annotations.frame?.key], (key) => enqueueUserAction(() => openFile(key)));
}

function initializeFrame(frame) {
  const isSameFile = frame.frameIndex != null && frame.name === state.fileName;
  state.fileName = frame.name;
  history.replaceState(null, "", `#${encodeURIComponent(frame.key)}`);
  for (const slider of [$("black"), $("white")]) [slider.min, slider.max] = frame.ranges.full;
  setDisplayRange(isSameFile ? state.displayRange : frame.ranges.default);
  Object.assign($("frame-number"), { value: frame.frameIndex, max: frame.frameCount - 1 });
  $("frame-count").textContent = `of 0–${frame.frameCount - 1}`;
  viewer.openImage(frame, isSameFile);
  tools.points = [];
  showMessage(TOOL_HINTS[tools.tool]);
  renderFileList();
  $("files").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

function renderFrame(isNewFrame) {
  const { frame, labels, suggestions, selected, ellipses, isLoading } = annotations;
  if (isNewFrame) initializeFrame(frame);
  $("name").textContent = state.fileName;
  $("frames").hidden = frame?.frameIndex == null;
  const suggestionCount = suggestions ? formatCount(suggestions.length, "suggestion") : "detecting…";
  $("counts").textContent = frame ? `${describeProgress(labels.length, frame.regions)}, ${suggestionCount}` : "";
  $("counts").ariaBusy = String(isLoading);
  $("finish").ariaPressed = String(frame?.regions === null);
  $("fit-points").hidden = !tools.points.length;
  for (const tool in TOOL_HINTS) $(tool).ariaPressed = String(tool === tools.tool);
  renderCurrentClass(annotations.getClass(selected), selected);
  const styles = new Map(state.overview.classes.map(({ name, color }) => [name, { color }]));
  for (const ellipse of ellipses) ellipse.style = styles.get(annotations.getClass(ellipse));
  Object.assign(viewer, { ellipses, selected }).redraw();
}

async function loadOverview() {
  state.overview = await callApi("overview");
  document.title = $("directory").textContent = state.overview.directory;
  renderFileList();
  renderClasses(state.overview.classes, (name) => enqueueEdit(() => annotations.setClass(name)));
  renderFrame(false);
}

/** Apply the changes that a job, another tab or another program has made. */
async function pollStatus() {
  const [previous, status] = [state.status, await callApi("status")];
  const hasNewModel = previous?.modelRevision !== status.modelRevision;
  const hasRecovered = !$("alert").hidden;
  if (hasNewModel || hasRecovered || previous.revision !== status.revision) {
    await loadOverview();
    if (hasRecovered) clearErrors();
    if (hasRecovered) tiles.dropFailedTiles();
    if (hasNewModel) annotations.suggestions = null;
    if (previous) enqueueTask(() => annotations.frame && annotations.openFrame(annotations.frame.key));
    else enqueueTask(() => openFile(decodeURIComponent(location.hash.slice(1)) || state.overview.names[0]));
  }
  const { job } = status;
  if (!job.isRunning && job.id > state.reportedJobId) {
    state.reportedJobId = job.id;
    if (previous) showMessage(job.message, job.hasFailed);
  }
  state.status = status;
  renderStatus(status);
  $("alert").hidden = true;
}

async function startJob(name, message) {
  showMessage(message);
  await callApi("start-job", { name });
}

/** Open a file or a frame. If it cannot be read, no frame stays open, so that no key edits the previous one. */
async function openFile(key) {
  await annotations.openFrame(key).catch((error) => {
    state.fileName = key;
    annotations.closeFrame();
    renderFileList();
    throw error;
  });
}

function openAdjacentFile(offset) {
  const { names } = state.overview;
  const name = names[names.indexOf(state.fileName) + offset];
  return name ? openFile(name) : showMessage(`This is the ${offset < 0 ? "first" : "last"} image.`);
}

async function openFrameIndex(index) {
  const { name, frameIndex, frameCount } = annotations.frame;
  $("frame-number").value = frameIndex;
  if (frameIndex == null) showMessage("This file has only one frame.");
  else if (index >= 0 && index < frameCount) await annotations.openFrame(`${name}#${index}`);
  else showMessage(`There is no frame ${index}: the frames are 0 to ${frameCount - 1}.`);
}

async function openMostUncertain() {
  showMessage("Scoring the unfinished images…");
  const key = await callApi("most-uncertain");
  if (key) await openFile(key);
  showMessage(key ? `Of the unfinished images that were scored, the model is least sure of ${key}.` : "No unfinished image was found.");
}

function selectAdjacentEllipse(offset) {
  const ellipses = viewer.filterVisible(annotations.ellipses).sort((first, second) => first.cy - second.cy);
  const index = ellipses.indexOf(annotations.selected);
  annotations.selectEllipse(ellipses.at(index < 0 ? Math.min(offset, 0) : (index + offset) % ellipses.length));
}

const getVisibleSuggestions = () => viewer.filterVisible(annotations.suggestions ?? []);
const applyToSuggestions = (suggestions, action) => (suggestions.length ? action.call(annotations, suggestions) : showMessage("No suggestion is in view."));

function acceptSuggestion() {
  const { selected } = annotations;
  return applyToSuggestions(selected?.kind === "suggestion" ? [selected] : getVisibleSuggestions().slice(0, 1), annotations.addLabels);
}

function removeSelected() {
  if (tools.points.length) return tools.removeLastPoint();
  return annotations.selected ? annotations.removeEllipses([annotations.selected]) : showMessage(NO_SELECTION);
}

function nudgeSelected(key) {
  const { cx, cy, a, b, theta } = annotations.selected ?? {};
  const step = Math.min(NUDGE_STEP / viewer.view.zoom, b / 4);
  const [dx, dy] = ARROW_DIRECTIONS[key.replace("Alt+", "")] ?? [0, 0];
  const getSign = (letter) => ({ [letter]: 1, [`Shift+${letter}`]: -1 })[key] ?? 0;
  const axes = { a: a + getSign("W") * step, b: b + getSign("Q") * step };
  return annotations.changeSelected({ cx: cx + dx * step, cy: cy + dy * step, ...axes, theta: theta + getSign("E") * ROTATION_STEP }, "Adjusted it.");
}

function chooseClassByKey(key) {
  const entry = state.overview.classes[key - 1];
  return entry ? annotations.setClass(entry.name) : showMessage(`There is no class ${key}. Press K to name a new class.`);
}

function toggleOverlay() {
  viewer.isOverlayVisible = !viewer.isOverlayVisible;
  $("hide").ariaPressed = String(!viewer.isOverlayVisible);
  showMessage(viewer.isOverlayVisible ? TOOL_HINTS[tools.tool] : "The ellipses are hidden. Press H to show them.");
  viewer.redraw();
}

// A command's scope says what it needs: "project" nothing, "frame" an open frame, and "edit" also visible ellipses.
const GROUP_SCOPES = { model: "project", view: "frame", frame: "frame" };
const defineButton = (group, id, text, keys, help, run) => ({ group, id, text, keys, help, run, scope: GROUP_SCOPES[group] ?? "edit" });
const defineTool = (group, id, text, key, help) => defineButton(group, id, text, [key], help, () => tools.selectTool(id));
const defineKeys = (scope, keys, keyLabel, help, run) => ({ scope, keys, keyLabel, help, run });
const arrowKeys = Object.keys(ARROW_DIRECTIONS);
const commands = [
  defineTool("tool", "click", "Click", "C", "Click an ellipse to select it, or an object to label it"),
  defineTool("tool", "draw", "Drag", "D", "Drag across an object to draw its ellipse"),
  defineTool("tool", "points", "Points", "P", "Click points on a rim to fit an ellipse to them"),
  defineButton("tool", "fit-points", "Fit points", ["Enter"], "Fit an ellipse to the points", () =>
    tools.points.length ? tools.fitPoints() : tools.handleClick(viewer.view)),
  defineButton("edit", "accept", "Accept", ["A"], "Make a label of the selected suggestion, or else of the best one in view", acceptSuggestion),
  defineButton("edit", "remove", "Remove", ["X", "Delete", "Backspace"], "Remove the selected ellipse, or the last point", removeSelected),
  defineButton("edit", "accept-all", "Accept all in view", ["Shift+A"], "Make labels of all suggestions in view", () =>
    applyToSuggestions(getVisibleSuggestions(), annotations.addLabels)),
  defineButton("edit", "reject-all", "Reject all in view", ["Shift+X"], "Remove all suggestions in view", () =>
    applyToSuggestions(getVisibleSuggestions(), annotations.removeEllipses)),
  defineButton("edit", "snap", "Snap", ["S"], "Align the selected ellipse with the nearest rim", () => tools.snapSelected()),
  defineButton("edit", "next-rim", "Next rim", ["N"], "Move the selected ellipse to another rim around its center", () => tools.cycleRim()),
  defineButton("edit", "undo", "Undo", ["Z", "Ctrl+Z"], "Undo the last edit or point", () =>
    tools.points.length ? tools.removeLastPoint() : annotations.undoEdit()),
  defineButton("edit", "redo", "Redo", ["Y", "Ctrl+Y", "Ctrl+Shift+Z"], "Redo the last undone edit", annotations.redoEdit),
  defineButton("finish", "finish", "Whole image", ["F"], "Mark this image as fully labelled, or reopen it", () => annotations.toggleFinished()),
  defineTool("finish", "region", "Region", "R", "Drag a rectangle to mark it as fully labelled"),
  defineButton("finish", "finish-view", "What is in view", ["V"], "Mark the visible area as fully labelled", () => tools.finishRegion(viewer.bounds)),
  defineButton("model", "teach", "Teach", ["T"], "Train a model on the finished areas", () => startJob("teach", "Teaching…")),
  defineButton("model", "least-sure", "Least sure", ["U"], "Open the unfinished image that the model is least sure of", openMostUncertain),
  defineButton("model", "run", "Run on all", ["G"], "Collect the labels and suggestions of all images as a CSV file and a report", () =>
    startJob("run", "Running the model on all images…")),
  defineButton("model", "cancel", "Cancel", ["Shift+T"], "Stop Teach or Run on all", () => callApi("cancel-job")),
  defineButton("frame", "previous-frame", "<", ["<"], "Previous frame", () => openFrameIndex(annotations.frame.frameIndex - 1)),
  defineButton("frame", "next-frame", ">", [">"], "Next frame", () => openFrameIndex(annotations.frame.frameIndex + 1)),
  defineButton("view", "stretch", "Stretch", ["I"], "Increase the display contrast, or reset it", toggleStretch),
  defineButton("view", "hide", "Hide", ["H"], "Hide or show the ellipses", toggleOverlay),
  defineButton("view", "zoom-out", "-", ["-"], "Zoom out", () => viewer.stepZoom(-1)),
  defineButton("view", "zoom-in", "+", ["+", "="], "Zoom in", () => viewer.stepZoom(1)),
  defineButton("view", "fit", "Fit", ["0"], "Show the whole image", () => viewer.fitImage()),
  defineKeys("project", ["[", "]", "PageUp", "PageDown"], "[ ]", "previous or next image", (key) => openAdjacentFile(["[", "PageUp"].includes(key) ? -1 : 1)),
  defineKeys("edit", [",", "."], ", .", "select the previous or next ellipse", (key) => selectAdjacentEllipse(key === "," ? -1 : 1)),
  defineKeys("frame", arrowKeys, "arrows", "pan", (key) => viewer.stepPan(ARROW_DIRECTIONS[key])),
  defineKeys("edit", arrowKeys.map((key) => `Alt+${key}`), "Alt+arrows", "move the ellipse", nudgeSelected),
  defineKeys("edit", [..."WQE"].flatMap((key) => [key, `Shift+${key}`]), "W Q E", "lengthen, widen or rotate it; Shift reverses", nudgeSelected),
  defineKeys("edit", [..."123456789"], "1–9", "choose a class", chooseClassByKey),
  defineKeys("edit", ["Escape"], "Escape", "deselect", () => tools.selectTool("click")),
  defineKeys("immediate", ["K"], "K", "name a class", () => $("class").select()),
  defineKeys("edit", [], "Enter", "click the center of the view"),
  defineKeys("edit", [], "Shift+click", "label inside another ellipse"),
  defineKeys("edit", [], "right-click", "remove an ellipse"),
];
installCommands(commands, ({ scope, run }, key) => {
  if (scope === "immediate") run(key); // Queued, it would let the keys typed next run as commands.
  else if (scope === "edit") enqueueEdit(() => run(key));
  else enqueueUserAction(() => (scope === "project" || annotations.frame) && run(key));
});

$("stage").oncontextmenu = (event) => {
  event.preventDefault();
  if (event.pointerType === "touch") return; // A long press is too easily made by accident.
  enqueueEdit(() => {
    const ellipse = viewer.findEllipseAt(viewer.toImage(event));
    return ellipse && annotations.removeEllipses([ellipse]);
  });
};
$("stage").addEventListener("pointermove", (event) => {
  if (!event.buttons) $("stage").style.cursor = tools.findHandle(viewer.toImage(event), event.pointerType)?.cursor ?? "";
});
$("black").oninput = $("white").oninput = () => annotations.frame && setDisplayRange([+$("black").value, +$("white").value]);
$("frame-number").onchange = ({ target }) => {
  const index = Math.round(target.value);
  target.blur();
  enqueueUserAction(() => openFrameIndex(index));
};
$("class").onchange = ({ target }) => {
  const name = target.value.trim();
  target.blur();
  enqueueEdit(async () => {
    await callApi("add-class", { name });
    await loadOverview();
    await annotations.setClass(name);
  });
};
addEventListener("beforeunload", (event) => $("saved").textContent === "Saving…" && event.preventDefault());

renderLegend();
for (;;) {
  await pollStatus().catch((error) => {
    Object.assign($("alert"), { hidden: false, textContent: error.message });
    $("progress").hidden = $("cancel").hidden = true;
  });
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL));
}
