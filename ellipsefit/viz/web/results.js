// The data embedded in a report: images, ellipses, table columns, and metrics at a score threshold.
import { Z_95, countDecimals, formatFixed, formatInterval } from "./numbers.js";

// Line styles of the objects that an analysis excluded, in order of each reason's first appearance.
const EXCLUDED_STYLES = [
  { color: "#56b4e9", dash: [6, 3], width: 2 },
  { color: "#00d296", dash: [10, 3, 2, 3], width: 2 },
  { color: "#ffffff", dash: [2, 2], width: 2 },
  { color: "#f26b21", dash: [12, 4], width: 2 },
  { color: "#a082ff", dash: [4, 4], width: 2 },
];

const findEmbedded = (className) => [...document.querySelectorAll(`script.${className}`)];
export const run = JSON.parse(findEmbedded("run")[0].textContent);
export const { evaluation } = run;
export const excludedStyles = new Map();

/** Convert the rows of `_ellipses_to_rows` in report.py to objects, with lengths in the image's unit. */
function parseEllipses(rows, image) {
  const scale = image.pixelSize ?? 1;
  const toLength = (pixels, std) => ({ value: pixels * scale, halfWidth: std == null ? null : Z_95 * std * scale });
  return rows.map(([cx, cy, a, b, theta, score, aStd, bStd, diameterStd, roundness, childCount, className, track], index) => ({
    image, cx, cy, a, b, theta, score, childCount, className, track,
    row: image.rowIndices?.[index] ?? index,
    style: track ? { color: run.trackColors[track] } : undefined,
    roundness: roundness && roundness * scale,
    diameter: toLength(2 * Math.sqrt(a * b), diameterStd),
    major: toLength(2 * a, aStd && 2 * aStd),
    minor: toLength(2 * b, bStd && 2 * bStd),
  }));
}

function parseImage(node, index) {
  const image = { ...JSON.parse(node.textContent), index, pixelsNode: node.nextElementSibling };
  image.unit = image.pixelSize ? run.unit : "px";
  image.labels = parseEllipses(image.labels ?? [], image).map((label) => ({ ...label, score: null, row: null }));
  image.detections = parseEllipses(image.detections, image);
  for (const detection of image.detections) {
    detection.label = image.labels[image.matches?.[detection.row]];
    detection.kind = !evaluation ? "detection" : detection.label ? "hit" : "false";
  }
  image.excluded = Object.entries(image.excluded).flatMap(([reason, rows]) => {
    if (!excludedStyles.has(reason)) excludedStyles.set(reason, EXCLUDED_STYLES[excludedStyles.size % EXCLUDED_STYLES.length]);
    return parseEllipses(rows, image).map((ellipse) => ({ ...ellipse, reason, kind: "excluded", style: excludedStyles.get(reason) }));
  });
  return image;
}

export const images = findEmbedded("image").map(parseImage);
export const allDetections = images.flatMap((image) => image.detections);
export const units = [...new Set(images.map((image) => image.unit))];

/** Set each image's `accepted` detections, its table `rows` and its error counts, for the threshold `minScore`. */
export function applyMinScore(minScore) {
  for (const image of images) {
    const accepted = image.detections.filter(({ score }) => score == null || score >= minScore);
    for (const label of image.labels) label.kind = "miss";
    for (const { label } of accepted) if (label) label.kind = "matched";
    const missed = image.labels.filter((label) => label.kind === "miss");
    const falseCount = accepted.filter(({ label }) => !label).length;
    Object.assign(image, { accepted, rows: [...accepted, ...missed], missCount: missed.length, falseCount });
  }
}

/** Compute precision, recall and F of the detections with a score of at least `threshold`. */
export function computeMetrics(threshold) {
  const accepted = allDetections.filter(({ score }) => score >= threshold);
  const [count, hitCount, { labelCount }] = [accepted.length, accepted.filter(({ label }) => label).length, evaluation];
  return { threshold, count, precision: hitCount / (count || 1), recall: hitCount / (labelCount || 1), f: (2 * hitCount) / (count + labelCount || 1) };
}

const areAllCircles = !evaluation && allDetections.length > 0 && allDetections.every(({ a, b }) => a === b);
const hasField = (field) => images.some((image) => [...image.detections, ...image.labels].some((ellipse) => ellipse[field]));
const hasOptional = Object.fromEntries(["track", "className", "childCount", "roundness"].map((field) => [field, hasField(field)]));

/** Create a column. `csvFields` maps each of its CSV headers to a getter. */
const createColumn = (title, id, getValue, decimals) => ({
  id, title, getValue,
  getText: (ellipse) => (decimals == null ? (getValue(ellipse) ?? "") : formatFixed(getValue(ellipse), decimals)),
  csvFields: { [id]: getValue },
});

/** Create the table columns for images whose lengths are in `unit`. */
export function createColumns(unit) {
  const restrictToUnit = (getValue) => (ellipse) => (ellipse.image.unit === unit ? getValue(ellipse) : null);
  const createLengthColumn = (title, id) => ({
    ...createColumn(`${title} (${unit}) ± 95%`, id, (ellipse) => ellipse[id].value),
    getText: (ellipse) => formatInterval(ellipse[id].value, ellipse[id].halfWidth),
    csvFields: {
      [`${id}_${unit}`]: restrictToUnit((ellipse) => ellipse[id].value),
      [`${id}_95_${unit}`]: restrictToUnit((ellipse) => ellipse[id].halfWidth),
    },
  });
  return [
    hasOptional.track ? createColumn("Track", "track", ({ track }) => track) : createColumn("Row", "row", ({ row }) => row),
    evaluation && createColumn("Result", "result", ({ kind }) => kind),
    hasOptional.className && createColumn("Class", "class", ({ className }) => className),
    createColumn("Score", "score", ({ score }) => score, 2),
    createLengthColumn("Diameter", "diameter"),
    !areAllCircles && createLengthColumn("Major axis", "major"),
    !areAllCircles && createLengthColumn("Minor axis", "minor"),
    hasOptional.roundness && {
      ...createColumn(`Out of round (${unit})`, "roundness", ({ roundness }) => roundness),
      getText: ({ roundness }) => formatFixed(roundness, roundness ? countDecimals(roundness / 10) : 0),
      csvFields: { [`roundness_${unit}`]: restrictToUnit(({ roundness }) => roundness) },
    },
    hasOptional.childCount && createColumn("Contents", "child_count", ({ childCount }) => childCount),
    createColumn("x (px)", "cx", ({ cx }) => cx, 1),
    createColumn("y (px)", "cy", ({ cy }) => cy, 1),
    !areAllCircles && createColumn("Angle (°)", "angle_deg", ({ theta }) => (theta * 180) / Math.PI, 0),
  ].filter(Boolean);
}

/** Convert ellipses to CSV rows of cells, after a header row. Each unit has its own length columns. */
export function toCsvRows(ellipses) {
  const fields = Object.assign(
    { image: ({ image }) => image.name },
    ...units.flatMap(createColumns).map(({ csvFields }) => csvFields),
    { a: ({ a }) => a, b: ({ b }) => b, theta: ({ theta }) => theta },
  );
  return [Object.keys(fields), ...ellipses.map((ellipse) => Object.values(fields).map((getValue) => getValue(ellipse)))];
}
