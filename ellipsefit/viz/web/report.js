// The report's entry point: the gallery, the image viewer, and the controls that link them to the table and the summary.
import { $, createHtml, createLegendEntry, isTyping } from "./dom.js";
import { computeExtent, formatCount, formatSignificant, roundUpToStep } from "./numbers.js";
import { allDetections, applyMinScore, createColumns, evaluation, excludedStyles, images, run, toCsvRows } from "./results.js";
import { Summary } from "./summary.js";
import { SortableTable, downloadCsv } from "./table.js";
import { ARROW_DIRECTIONS, STYLES, Viewer } from "./viewer.js";

const SLIDER_STEP_COUNT = 100;
const MIN_CAPTIONED_RADIUS = 9; // Screen pixels of minor semi-axis.
const MIN_SCALE_BAR_LENGTH = 50; // Screen pixels.
const EVALUATION_LEGEND = { hit: "hit", matched: "its label", miss: "missed", false: "false" };

const toJpegUrl = (data) => `data:image/jpeg;base64,${data}`;
const getListedImages = () => images.filter((image) => !image.card.hidden);
const state = { image: null, preview: null, tiles: [] };
const viewer = new Viewer($("stage"), {
  drawBackground,
  drawForeground,
  onClick: (point) => state.image && selectEllipse(viewer.findEllipseAt(point, state.image.rows)),
});
const table = new SortableTable($("rows"), "score", revealEllipse);

function drawBackground(context) {
  if (!state.image) return;
  const { image, preview, tiles } = state;
  viewer.drawBitmap(context, preview, 0, 0, image.width, image.height);
  const previewScale = preview.naturalWidth / image.width;
  const isMagnified = previewScale > 0 && previewScale < 1 && viewer.view.zoom > previewScale;
  for (const tile of isMagnified ? tiles : []) {
    tile.bitmap ??= viewer.loadBitmap(toJpegUrl(tile.data));
    viewer.drawBitmap(context, tile.bitmap, tile.left, tile.top, tile.bitmap.naturalWidth, tile.bitmap.naturalHeight);
  }
  $("reduced").hidden = !isMagnified;
  $("reduced").textContent = tiles.length ? "Downsampled, except for the full-resolution tiles along the rims." : "Downsampled image.";

  const unitsPerScreenPixel = (image.pixelSize ?? 1) / viewer.view.zoom;
  const barLength = roundUpToStep(MIN_SCALE_BAR_LENGTH * unitsPerScreenPixel);
  $("scale-bar").style.width = `${barLength / unitsPerScreenPixel}px`;
  $("scale-bar").textContent = `${formatSignificant(barLength)} ${image.unit}`;
}

function drawForeground(context) {
  if (!state.image || !$("numbers").checked) return;
  for (const ellipse of viewer.filterVisible([...state.image.accepted, ...state.image.excluded])) {
    const text = ellipse.reason ? (ellipse.childCount ? `${ellipse.childCount} inside` : "") : String(ellipse.track || ellipse.row);
    if (text && ellipse.b * viewer.view.zoom >= MIN_CAPTIONED_RADIUS) viewer.drawCaption(context, ellipse, text);
  }
}

function selectEllipse(ellipse) {
  viewer.selected = ellipse;
  table.selectRow(ellipse);
  viewer.redraw();
}

/** Select an ellipse and zoom to it. On a narrow screen the viewer may first have to be scrolled into view. */
function revealEllipse(ellipse) {
  selectEllipse(ellipse);
  viewer.zoomToEllipse(ellipse);
  $("frame").scrollIntoView({ block: "nearest" });
}

function renderLegend() {
  const { accepted, excluded, pixelSize, unit } = state.image;
  const entries = Object.entries(evaluation ? EVALUATION_LEGEND : {}).map(([kind, text]) => createLegendEntry(STYLES[kind], text));
  if (excludedStyles.size) entries.push(createLegendEntry(STYLES.detection, `measured: ${accepted.length}`));
  for (const [reason, group] of Map.groupBy(excluded, (ellipse) => ellipse.reason)) {
    entries.push(createLegendEntry(excludedStyles.get(reason), `${reason}: ${group.length}`));
  }
  $("legend").replaceChildren(...entries);
  $("pixel-size").textContent = pixelSize ? `${formatSignificant(pixelSize)} ${unit} per pixel` : run.unit ? "no pixel size: lengths in px" : "";
}

function renderEllipses(resetScroll) {
  const { labels, accepted, excluded, rows } = state.image;
  viewer.ellipses = [...excluded, ...labels, ...accepted];
  table.setRows(rows, resetScroll);
  if (!rows.includes(viewer.selected)) selectEllipse(null);
  renderLegend();
  viewer.redraw();
}

function openImage(image) {
  state.image?.card.removeAttribute("aria-current");
  image.card.setAttribute("aria-current", "true");
  if (image.unit !== state.image?.unit) table.setColumns(createColumns(image.unit));
  const { preview, tiles } = JSON.parse(image.pixelsNode.textContent);
  Object.assign(state, { image, tiles, preview: viewer.loadBitmap(toJpegUrl(preview)) });
  $("name").textContent = image.name;
  renderEllipses(true);
  viewer.openImage(image, image.position != null);
  summary.markImage(image);
}

/** Open an image, and scroll the gallery to center its card. */
function revealImage(image) {
  openImage(image);
  const [card, gallery] = [image.card.getBoundingClientRect(), $("gallery").getBoundingClientRect()];
  const computeOffset = (start, size) => card[start] - gallery[start] + (card[size] - gallery[size]) / 2;
  $("gallery").scrollBy(computeOffset("left", "width"), computeOffset("top", "height"));
}

function describeImage({ caption, accepted, excluded, missCount, falseCount }) {
  if (evaluation) return `${missCount} missed, ${falseCount} false`;
  return caption ?? formatCount(accepted.length, "ellipse") + (excluded.length ? `, ${excluded.length} excluded` : "");
}

function renderGallery() {
  const countErrors = ({ missCount, falseCount }) => missCount + falseCount;
  if (evaluation) images.sort((first, second) => countErrors(second) - countErrors(first) || first.index - second.index);
  for (const image of images) image.card.lastChild.textContent = image.card.lastChild.title = describeImage(image);
  if (images.some((image, index) => $("gallery").children[index] !== image.card)) {
    for (const image of images) $("gallery").append(image.card);
  }
}

function setMinScore(minScore) {
  $("score").value = minScore;
  $("score-value").textContent = Math.max(minScore, $("score").min).toFixed(Number.isInteger(+(minScore * 100).toFixed(6)) ? 2 : 4);
  applyMinScore(minScore);
  summary.update(minScore);
  renderGallery();
  if (state.image) renderEllipses(false);
}

/** Compute the slider's values. They start at the lowest stored score, below which the report would be incomplete. */
function computeThresholds() {
  const lowest = Math.min(computeExtent(allDetections.map(({ score }) => score ?? 1))[0], evaluation?.threshold ?? 1);
  const first = (evaluation?.threshold == null ? Math.floor : Math.ceil)(+(lowest * SLIDER_STEP_COUNT).toFixed(6));
  return Array.from({ length: SLIDER_STEP_COUNT + 1 - first }, (_, index) => (first + index) / SLIDER_STEP_COUNT);
}

function onKeyDown(event) {
  if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = ARROW_DIRECTIONS[event.key];
  const zoomDirection = { "+": 1, "=": 1, "-": -1 }[event.key];
  if (direction && event.shiftKey) viewer.stepPan(direction);
  else if (direction?.[0]) {
    const listed = getListedImages();
    const image = listed[listed.indexOf(state.image) + direction[0]];
    if (image) revealImage(image);
  } else if (direction) {
    const row = table.getAdjacentRow(direction[1]);
    if (row) revealEllipse(row);
  } else if (zoomDirection) viewer.stepZoom(zoomDirection);
  else if (event.key === "0") viewer.fitImage();
  else if (event.key === "Escape") selectEllipse(null);
  else return;
  event.preventDefault();
}

function addListeners() {
  $("score").oninput = () => setMinScore(+$("score").value);
  $("search").oninput = () => {
    for (const image of images) image.card.hidden = !image.name.toLowerCase().includes($("search").value.toLowerCase());
    const listedCount = getListedImages().length;
    $("download").textContent = listedCount < images.length ? `Download CSV (${formatCount(listedCount, "image")})` : "Download CSV";
  };
  $("overlay").onchange = $("numbers").onchange = () => {
    viewer.isOverlayVisible = $("overlay").checked;
    viewer.redraw();
  };
  $("zoom-in").onclick = () => viewer.stepZoom(1);
  $("zoom-out").onclick = () => viewer.stepZoom(-1);
  $("fit").onclick = () => viewer.fitImage();
  $("download").onclick = () => downloadCsv("ellipses.csv", toCsvRows(getListedImages().flatMap((image) => image.rows)));
  document.onkeydown = onKeyDown;
}

for (const image of images) {
  const thumbnail = createHtml("img", { src: toJpegUrl(image.thumbnail), alt: "", loading: "lazy" });
  const lines = [createHtml("span", {}, image.name), createHtml("span", { class: "count" })];
  image.card = createHtml("button", { class: "card", title: image.name }, thumbnail, ...lines);
  image.card.onclick = () => openImage(image);
}
const thresholds = computeThresholds();
const initialMinScore = evaluation?.threshold ?? 0;
const summary = new Summary({ minScore: initialMinScore, thresholds, openImage: revealImage, setMinScore });
$("score").min = thresholds[0];
$("slider").hidden = run.plots.length > 0 && !evaluation; // An analysis is computed from all of its ellipses.
$("download").hidden = !run.hasAllRows || !images.length;
setMinScore(initialMinScore);
if (images.length) {
  openImage(images[0]);
  addListeners();
}
