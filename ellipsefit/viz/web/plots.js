// The chart types of a report: histograms, line and scatter plots, and the precision-recall curve.
import { Chart } from "./chart.js";
import { createSvg } from "./dom.js";
import { computeExtent, computeSum, findMinimum, formatFixed, formatSignificant } from "./numbers.js";

const BIN_COUNT = 20;
const LOG_AXIS_RATIO = 10; // A histogram whose maximum exceeds its minimum by this factor has a logarithmic axis.
const OUTLIER_FENCE = 3; // Interquartile ranges of the logarithms, beyond the quartiles.
const MAX_OUTLIER_FRACTION = 0.05; // More values than this beyond the fences are a second mode, and stay on the axis.
const MIN_COUNT_FOR_OUTLIERS = 10;
const MAX_STOP_COUNT = 500;
const SHADING_LANE_HEIGHT = 4; // Screen pixels per series, where several are shaded.
const SHADING_HIT_TOLERANCE = 4; // Screen pixels.

/** Compute a non-empty axis range that contains `values` with a margin. */
function computeRange(values, startsAtZero = false) {
  const [low, high] = values.length ? computeExtent(values) : [0, 1];
  const margin = high > low ? (high - low) / 25 : Math.abs(low) / 100 || 1;
  return startsAtZero ? [0, high + margin] : [low - margin, high + margin];
}

/** Compute [min, max] of non-negative `values`, excluding a few far outliers that would compress the rest into few bins. */
function computeInlierExtent(values) {
  if (values.length < MIN_COUNT_FOR_OUTLIERS) return values.length ? computeExtent(values) : [1, 2];
  const sorted = Float64Array.from(values).sort();
  const [lower, upper] = [0.25, 0.75].map((fraction) => sorted[Math.round(fraction * (sorted.length - 1))]);
  const fence = (upper / lower) ** OUTLIER_FENCE;
  const inliers = sorted.filter((value) => value >= lower / fence && value <= upper * fence);
  const kept = values.length - inliers.length <= Math.max(MAX_OUTLIER_FRACTION * values.length, 1) ? inliers : sorted;
  return [kept[0], kept.at(-1)];
}

function createSeriesElement(tag, attributes, { name = "", color }) {
  const element = createSvg(tag, { ...attributes, "data-series": name });
  if (color) element.style.color = color;
  return element;
}

/** Create a histogram of `series`, each {x: values, y: optional weights}. Several are drawn as outlines, in percent of each total. */
export function createHistogram(id, title, xLabel, series) {
  const values = series.flatMap(({ x }) => x);
  const [low, high] = computeInlierExtent(values);
  const isLog = low > 0 && high > LOG_AXIS_RATIO * low;
  const [start, end] = isLog ? [low, high] : computeRange([low, high]);
  const toEdge = (bin) => (isLog ? start * (end / start) ** (bin / BIN_COUNT) : start + ((end - start) * bin) / BIN_COUNT);
  const toFraction = (value) => (isLog ? Math.log(value / start) / Math.log(end / start) : (value - start) / (end - start));
  const isOverlaid = series.length > 1;
  const heights = series.map(({ x, y }) => {
    const bins = new Array(BIN_COUNT).fill(0);
    const factor = isOverlaid ? 100 / (y ? computeSum(y) : x.length) : 1;
    x.forEach((value, index) => {
      if (value >= low && value <= high) bins[Math.min(Math.floor(toFraction(value) * BIN_COUNT), BIN_COUNT - 1)] += factor * (y?.[index] ?? 1);
    });
    return bins;
  });
  const outliers = values.filter((value) => value < low || value > high);
  const outlierExtent = [...new Set(computeExtent(outliers).map((value) => formatSignificant(value, 3)))].join(" to ");
  const describeBin = (bin) => {
    const amounts = heights.map((bins, index) => `${isOverlaid ? `${series[index].name} ` : ""}${Math.round(bins[bin])}${isOverlaid ? "%" : ""}`);
    return `${formatSignificant(toEdge(bin))} to ${formatSignificant(toEdge(bin + 1))}: ${amounts.join(", ")}`;
  };
  const drawBars = ({ toX, toY }) =>
    heights[0].map((height, bin) => {
      const [x, y] = [toX(toEdge(bin)), toY(height)];
      return createSvg("rect", { class: "bar", x, y, width: toX(toEdge(bin + 1)) - x - 1, height: toY(0) - y, "data-count": height });
    });
  const drawOutlines = ({ toX, toY }) =>
    heights.map((bins, index) => {
      const steps = bins.map((height, bin) => `V${toY(height)}H${toX(toEdge(bin + 1))}`).join("");
      return createSeriesElement("path", { class: "lines", d: `M${toX(start)},${toY(0)}${steps}V${toY(0)}` }, series[index]);
    });
  return new Chart(id, {
    title,
    note: outliers.length ? `${outliers.length} off the axis: ${outlierExtent}` : "",
    x: { label: xLabel, range: [start, end], isLog },
    y: { label: isOverlaid ? "Fraction (%)" : "Count", getRange: () => computeRange(heights.flat(), true), minStep: 1 },
    drawData: isOverlaid ? drawOutlines : drawBars,
    stops: Array.from({ length: BIN_COUNT }, (_, bin) => ({ x: toEdge(bin + 0.5), text: describeBin(bin) })),
  });
}

/** Draw a series' shaded intervals: over the full height if it is the only series, or else in its own lane at the bottom. */
function drawShading(series, index, seriesCount, { toX, top, bottom }) {
  const height = seriesCount === 1 ? bottom - top : Math.min(SHADING_LANE_HEIGHT, (bottom - top) / 3 / seriesCount);
  return series.shaded.map(([start, end]) => {
    const box = { x: toX(start) - 1, width: toX(end) - toX(start) + 2, y: bottom - (index + 1) * height, height };
    return createSeriesElement("rect", { class: seriesCount === 1 ? "shading" : "shading lane", ...box }, series);
  });
}

function drawSeries(series, kind, { toX, toY }) {
  const commands = series.x.map((x, index) => {
    if (x == null || series.y[index] == null) return "";
    const point = `${toX(x).toFixed(1)},${toY(series.y[index]).toFixed(1)}`;
    return kind === "points" || series.y[index - 1] == null ? `M${point}h0` : `L${point}`;
  });
  return createSeriesElement("path", { class: kind, d: commands.join("") }, series);
}

/**
 * Create the chart for a `Plot` of report.py. A linked plot takes `link`: {stops, onActivate, onZoom},
 * with one stop for each image that has a position.
 */
export function createPlot(id, { title, kind, x_label, y_label, series, equal_aspect, invert_y }, link) {
  if (kind === "histogram") return createHistogram(id, title, x_label, series);
  const points = series
    .flatMap(({ x, y, name }) => x.map((value, index) => ({ x: value, y: y[index], name })))
    .filter(({ x, y }) => x != null && y != null)
    .sort((first, second) => first.x - second.x);
  const shaded = series.flatMap((entry) => entry.shaded);
  const describePoint = ({ x, y, name }) => `${name ? `${name}: ` : ""}${formatSignificant(x, 4)}, ${formatSignificant(y, 4)}`;
  const stride = Math.ceil(points.length / MAX_STOP_COUNT);
  const xValues = [...points, ...(link?.stops ?? [])].map(({ x }) => x);

  // A shaded interval can be narrower than a pixel, so a click near one selects an image within it.
  const findShadedStop = (x, unitsPerPixel) => {
    const computeGap = ([start, end]) => Math.max(start - x, x - end, 0);
    const interval = findMinimum(shaded, computeGap);
    if (!interval || computeGap(interval) > SHADING_HIT_TOLERANCE * unitsPerPixel) return undefined;
    return findMinimum(link.stops, (stop) => (stop.x >= interval[0] && stop.x <= interval[1] ? Math.abs(stop.x - x) : Infinity));
  };
  return new Chart(id, {
    title,
    note: shaded.length ? "shaded: no measurement" : "",
    x: { label: x_label, range: computeRange([...xValues, ...shaded.flat()]), minStep: xValues.every(Number.isInteger) ? 1 : 0 },
    y: {
      label: y_label,
      isInverted: invert_y,
      getRange: ([low, high]) => computeRange(points.filter(({ x }) => x >= low && x <= high).map(({ y }) => y)),
    },
    hasEqualAspect: equal_aspect,
    drawData: (scale) => [
      ...series.flatMap((entry, index) => drawShading(entry, index, series.length, scale)),
      ...series.map((entry) => drawSeries(entry, kind, scale)),
    ],
    stops: link?.stops ?? points.filter((_, index) => index % stride === 0).map((point) => ({ ...point, text: describePoint(point) })),
    ...(link && { findStop: findShadedStop, onActivate: link.onActivate, onZoom: kind === "lines" && link.onZoom }),
  });
}

/** Create the precision-recall curve of `metrics`, each {threshold, precision, recall, f}, with a dot at `getCurrent()`. */
export function createPrecisionRecall(metrics, getCurrent, setThreshold) {
  const describeMetrics = ({ threshold, f }) => `F ${formatFixed(f, 3)} at score ${+threshold.toFixed(4)}`;
  const best = findMinimum([getCurrent(), ...metrics], ({ f }) => -f);
  return new Chart("curve", {
    title: "Precision-recall",
    note: `Best (ring): ${describeMetrics(best)}`,
    x: { label: "Recall", range: [-0.03, 1.03] },
    y: { label: "Precision", getRange: () => [-0.05, 1.05] },
    drawData: ({ toX, toY }) => {
      const createDot = ({ recall, precision }, className, r) => createSvg("circle", { class: className, cx: toX(recall), cy: toY(precision), r });
      const points = metrics.map(({ recall, precision }) => [toX(recall), toY(precision)]).join(" ");
      return [createSvg("polyline", { class: "lines", points }), createDot(best, "best", 5), createDot(getCurrent(), "current", 3)];
    },
    stops: metrics.toReversed().map((entry) => ({ ...entry, x: entry.recall, y: entry.precision, text: describeMetrics(entry) })),
    onActivate: ({ threshold }) => setThreshold(threshold),
  });
}
