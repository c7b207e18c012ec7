// The panels around the image: the file list, the classes, the legend and the model's status.
import { FINISHED_STYLE } from "./tools.js";
import { $, createHtml, createLegendEntry } from "./viz/dom.js";
import { formatCount } from "./viz/numbers.js";
import { STYLES } from "./viz/viewer.js";

export function describeProgress(labelCount, regions) {
  const state = !regions ? "finished" : regions.length ? formatCount(regions.length, "finished region") : "not finished";
  return `${formatCount(labelCount, "label")}, ${state}`;
}

function createButton(attributes, children, onClick) {
  const button = createHtml("button", attributes, ...children);
  button.onclick = (event) => {
    if (event.detail) button.blur(); // Otherwise Enter would press it again.
    onClick();
  };
  return button;
}

/** List the files of `overview`, each followed by its annotated frames. The entries in `currentKeys` are highlighted. */
export function renderFiles({ names, annotated }, currentKeys, openFrame) {
  const annotatedByName = Map.groupBy(annotated, ({ name }) => name);
  const createEntry = (key, text, className, progress) => {
    const details = createHtml("small", {}, progress ? describeProgress(progress.labelCount, progress.regions) : "");
    const attributes = { class: className, title: `Open ${key}`, "aria-current": currentKeys.includes(key) };
    return createButton(attributes, [text, details], () => openFrame(key));
  };
  $("files").replaceChildren();
  for (const name of names) {
    const entries = annotatedByName.get(name) ?? [];
    $("files").append(createEntry(name, name, "", entries.find(({ frameIndex }) => frameIndex == null)));
    for (const entry of entries.filter(({ frameIndex }) => frameIndex != null).sort((first, second) => first.frameIndex - second.frameIndex)) {
      $("files").append(createEntry(entry.key, `frame ${entry.frameIndex}`, "frame", entry));
    }
  }
}

/** Create one button per class, after one for no class. `renderCurrentClass` marks the pressed one. */
export function renderClasses(classes, setClass) {
  const entries = classes.length ? [{ name: "", color: STYLES.label.color }, ...classes] : [];
  const buttons = entries.map(({ name, color }, index) => {
    const swatch = createHtml("span", { class: "swatch" });
    swatch.style.background = color;
    const title = `Give ${name ? `class ${name}` : "no class"} to the selected ellipse and to new labels`;
    const children = [swatch, name || "none", createHtml("kbd", {}, index >= 1 && index <= 9 ? ` ${index}` : "")];
    return createButton({ class: "plain", title, value: name }, children, () => setClass(name));
  });
  $("classes").replaceChildren(...buttons);
}

/** Show the class of the `selected` ellipse, or that of new labels if there is none. */
export function renderCurrentClass(className, selected) {
  $("class-owner").textContent = selected ? `Class of the selected ${selected.kind}` : "Class of new labels";
  if (document.activeElement !== $("class")) $("class").value = className;
  for (const button of $("classes").children) button.ariaPressed = String(button.value === className);
}

export function renderLegend() {
  const styles = { label: STYLES.label, suggestion: STYLES.suggestion, selected: STYLES.selected, finished: FINISHED_STYLE };
  $("legend").append(...Object.entries(styles).map(([text, style]) => createLegendEntry(style, text)));
}

/** Render the result of `Project.get_status`. */
export function renderStatus({ job, model, results, labelFile }) {
  $("model").textContent = `Suggestions: ${model}`;
  Object.assign($("progress"), { hidden: !job.isRunning, value: job.progress });
  $("teach").disabled = $("run").disabled = job.isRunning;
  $("cancel").hidden = !job.isRunning;
  $("results-link").hidden = $("report-link").hidden = results !== "current";
  $("stale-results").hidden = results !== "stale";
  Object.assign($("labels-link"), { hidden: !labelFile, download: labelFile ?? "", textContent: labelFile });
}
