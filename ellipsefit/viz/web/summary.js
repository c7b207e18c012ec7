// What a report shows for the whole run: header statistics, notes, charts and summary tables.
import { $, createHtml, createLegendEntry } from "./dom.js";
import { computeSum, formatFixed, formatInterval } from "./numbers.js";
import { createHistogram, createPlot, createPrecisionRecall } from "./plots.js";
import { computeMetrics, evaluation, excludedStyles, images, run, units } from "./results.js";
import { createSummaryTable } from "./table.js";

export class Summary {
  #minScore;
  #curve = null;
  #linkedCharts = [];

  /** `thresholds` are the slider's values. `openImage(image)` and `setMinScore(score)` receive clicks on charts and tables. */
  constructor({ minScore, thresholds, openImage, setMinScore }) {
    this.#minScore = minScore;
    if (evaluation) {
      const metrics = thresholds.map(computeMetrics).filter(({ count }) => count);
      this.#curve = createPrecisionRecall(metrics, () => computeMetrics(this.#minScore), setMinScore);
      $("charts").append(this.#curve.element);
    }
    this.#renderPlots(openImage);
    this.#renderSeriesLegend();
    const imagesByName = new Map(images.map((image) => [image.name, image]));
    const findAction = (name) => (imagesByName.has(name) ? () => openImage(imagesByName.get(name)) : null);
    $("tables").append(...run.tables.map((table) => createSummaryTable(table, findAction)));
    $("notes").append(...run.notes.map((note) => createHtml("li", {}, note)));
    $("failures").hidden = !run.failures.length;
    $("failures").firstChild.textContent = `Files that were left out: ${run.failures.length}`;
    for (const failure of run.failures) $("failures").lastChild.append(createHtml("li", {}, failure));
    document.body.classList.toggle("analysis", Boolean(run.plots.length || run.tables.length || evaluation));
  }

  #renderPlots(openImage) {
    const stops = images
      .filter(({ position }) => position != null)
      .map((image) => ({ image, x: image.position, text: [image.name, image.caption].filter(Boolean).join(", ") }))
      .sort((first, second) => first.x - second.x);
    const onZoom = (xRange) => this.#linkedCharts.forEach((chart) => Object.assign(chart, { xRange }).render());
    const link = stops.length ? { stops, onZoom, onActivate: ({ image }) => openImage(image) } : null;
    const charts = run.plots.map((plot, index) => createPlot(`plot-${index}`, plot, plot.linked ? link : null));
    this.#linkedCharts = charts.filter((_, index) => run.plots[index].linked);
    $("charts").append(...charts.map((chart) => chart.element));
  }

  /** Render one legend for all plots. Pressing an entry fades the other series. */
  #renderSeriesLegend() {
    const colors = new Map(run.plots.flatMap(({ series }) => series.filter(({ color }) => color).map(({ name, color }) => [name, color])));
    const style = document.head.appendChild(createHtml("style"));
    for (const [name, color] of colors) {
      const button = createHtml("button", { title: `Highlight ${name}`, "aria-pressed": false }, createLegendEntry({ color, width: 3 }, name));
      button.onclick = () => {
        const isPressed = button.ariaPressed === "false";
        for (const other of $("series-legend").children) other.ariaPressed = String(isPressed && other === button);
        style.textContent = isPressed ? `[data-series]:not([data-series="${CSS.escape(name)}"], [data-series=""]) { opacity: 0.12; }` : "";
      };
      $("series-legend").append(button);
    }
  }

  /** Mark an image's position on the linked plots. */
  markImage({ position }) {
    for (const chart of this.#linkedCharts) chart.setCursor(position);
  }

  /** Render everything that depends on the score threshold. Call it after `applyMinScore`. */
  update(minScore) {
    this.#minScore = minScore;
    this.#renderStatistics();
    this.#curve?.render();
    if (!run.plots.length) this.#renderHistograms();
    const hasFixedResults = run.tables.length > 0 || run.statistics.length > 0;
    $("fixed-results").hidden = !evaluation || !hasFixedResults || minScore === (evaluation.threshold ?? 0);
  }

  #renderStatistics() {
    const entries = [];
    if (evaluation) {
      const { precision, recall, f } = computeMetrics(this.#minScore);
      const metrics = { Precision: precision, Recall: recall, [`F at IoU ${evaluation.iou}`]: f, "AP 0.5–0.95": evaluation.ap };
      entries.push(["Labels", evaluation.labelCount], ...Object.entries(metrics).map(([name, value]) => [name, formatFixed(value, 3)]));
    }
    if (evaluation || !run.statistics.length) {
      entries.unshift(["Images", images.length], ["Detections", computeSum(images.map(({ accepted }) => accepted.length))]);
    }
    for (const { name, value, half_width } of run.statistics) {
      const isExact = typeof value === "string" || (half_width == null && Number.isInteger(value));
      entries.push([name, isExact ? value : formatInterval(value, half_width)]);
    }
    const excluded = Map.groupBy(images.flatMap((image) => image.excluded), ({ reason }) => reason);
    for (const reason of excludedStyles.keys()) entries.push([`Excluded: ${reason}`, excluded.get(reason).length]);
    $("statistics").replaceChildren(...entries.map(([name, value]) => createHtml("div", {}, createHtml("dt", {}, name), createHtml("dd", {}, value))));
  }

  #renderHistograms() {
    const accepted = images.flatMap((image) => image.accepted);
    const aspectRatios = accepted.map(({ a, b }) => a / b);
    const charts = units.map((unit, index) => {
      const x = accepted.filter(({ image }) => image.unit === unit).map(({ diameter }) => diameter.value);
      return createHistogram(index ? `diameters-${index}` : "diameters", units.length > 1 ? `Images in ${unit}` : "All images", `Diameter (${unit})`, [{ x }]);
    });
    if (aspectRatios.some((ratio) => ratio > 1)) charts.push(createHistogram("aspects", "All images", "Major / minor axis", [{ x: aspectRatios }]));
    for (const element of [...$("charts").children]) if (element !== this.#curve?.element) element.remove();
    $("charts").append(...charts.map((chart) => chart.element));
  }
}
