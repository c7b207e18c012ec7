// The open frame with its labels and suggestions, and the undoable edits that change them.
import { callApi, showMessage, showSaveState } from "./api.js";
import { formatCount } from "./viz/numbers.js";

const HTTP_CONFLICT = 409;
const MATCH_TOLERANCE = 0.01; // Pixels.
export const NO_SELECTION = "Nothing is selected. Click an ellipse first.";

const swapPairs = (pairs) => pairs?.map(([before, after]) => [after, before]);
const invertEdit = ({ labels, rejected, regions }) => ({ labels: swapPairs(labels), rejected: swapPairs(rejected), regions: regions?.toReversed() });
const isSameEllipse = (first, second) =>
  Math.hypot(first.cx - second.cx, first.cy - second.cy, Math.max(first.a, first.b) - Math.max(second.a, second.b)) < MATCH_TOLERANCE;
export const containsPoint = ([left, top, right, bottom], { x, y }) => x >= left && x <= right && y >= top && y <= bottom;
export const describeClass = (className) => (className ? ` of class ${className}` : "");

export class Annotations {
  frame = null; // The result of `Project.describe_frame`.
  suggestions = null; // Null until the model has answered.
  isLoading = false; // Whether a request for suggestions is pending.
  selected = null;
  defaultClass = ""; // For new labels, and for suggestions without a predicted class.
  #undoStack = [];
  #redoStack = [];
  #requestId = 0; // Of the latest request for suggestions.
  #partialRegions = new Map(); // By frame key: the regions before the frame was finished as a whole.

  /** `onChange(isNewFrame)` is called after each change of state. */
  constructor(onChange) {
    this.onChange = onChange;
  }

  get labels() {
    return this.frame?.labels ?? [];
  }

  get ellipses() {
    return [...this.labels, ...(this.suggestions ?? [])];
  }

  /** Return the class that an ellipse is saved with. Without an ellipse, return that of new labels. */
  getClass(ellipse) {
    return ellipse?.kind === "label" || ellipse?.isClassChosen ? ellipse.className : ellipse?.className || this.defaultClass;
  }

  async openFrame(key) {
    this.#setFrame(await callApi("frame", { key }));
  }

  closeFrame() {
    Object.assign(this, { frame: null, suggestions: null, selected: null, isLoading: false });
    this.#requestId += 1;
    this.onChange(false);
  }

  #setFrame(frame, selection = frame.key === this.frame?.key ? this.selected : null) {
    const isNewFrame = frame.key !== this.frame?.key;
    if (isNewFrame) this.suggestions = null;
    for (const label of frame.labels) label.kind = "label";
    this.frame = frame;
    this.selected = selection?.kind === "label" ? frame.labels.findLast((label) => isSameEllipse(label, selection)) : selection;
    this.#loadSuggestions();
    this.onChange(isNewFrame);
  }

  /** Replace the suggestions in the background: the model may take seconds, during which edits must not wait. */
  async #loadSuggestions() {
    const requestId = ++this.#requestId;
    this.isLoading = true;
    const suggestions = await callApi("suggestions", { key: this.frame.key }).catch((error) => (showMessage(error.message, true), []));
    if (requestId !== this.#requestId) return;
    for (const suggestion of suggestions) suggestion.kind = "suggestion";
    if (this.selected?.kind === "suggestion") {
      const index = suggestions.findIndex((suggestion) => isSameEllipse(suggestion, this.selected));
      if (index < 0) this.selected = null;
      else suggestions[index] = this.selected; // It may carry a class that the user chose.
    }
    Object.assign(this, { suggestions, isLoading: false });
    this.onChange(false);
  }

  selectEllipse(ellipse) {
    this.selected = ellipse;
    this.onChange(false);
    const className = describeClass(this.getClass(ellipse));
    if (ellipse?.kind === "label") showMessage(`Selected a label${className}. Drag its handles to change it, or Remove (X) it.`);
    else if (ellipse) showMessage(`Selected a suggestion${className}. To make it a label, Accept (A) or click it again. Remove (X) rejects it.`);
  }

  async #saveEdit(key, edit) {
    showSaveState("Saving…");
    try {
      const frame = await callApi("edit", { key, edit });
      const savedLabel = edit.labels?.length === 1 && edit.labels[0][1];
      this.#setFrame(frame, savedLabel ? { ...savedLabel, kind: "label" } : null);
      showSaveState("Saved");
    } catch (error) {
      showSaveState("Not saved", true);
      if (error.status === HTTP_CONFLICT) await this.openFrame(this.frame.key);
      throw error;
    }
  }

  /** Save `edit` (see `Edit` in store.py) and show `message`. The suggestions in `decided` disappear at once. */
  async #applyEdit(edit, message, decided = []) {
    const { key } = this.frame;
    await this.#saveEdit(key, edit);
    const decidedSet = new Set(decided);
    this.suggestions &&= this.suggestions.filter((suggestion) => !decidedSet.has(suggestion));
    this.#undoStack.push({ key, edit, message });
    this.#redoStack = [];
    this.onChange(false);
    showMessage(message);
  }

  async #revertEdit(source, target, verb, participle) {
    if (!source.length) return showMessage(`Nothing to ${verb}.`);
    const entry = source.pop();
    await this.#saveEdit(entry.key, invertEdit(entry.edit)).catch((error) => {
      if (error.status !== HTTP_CONFLICT) source.push(entry);
      throw error;
    });
    target.push({ ...entry, edit: invertEdit(entry.edit) });
    showMessage(`${participle}: ${entry.message}`);
  }

  undoEdit = () => this.#revertEdit(this.#undoStack, this.#redoStack, "undo", "Undone");
  redoEdit = () => this.#revertEdit(this.#redoStack, this.#undoStack, "redo", "Redone");

  /** Save suggestions or new ellipses as labels. */
  addLabels(ellipses) {
    const labels = ellipses.map((ellipse) => [null, { ...ellipse, className: this.getClass(ellipse) }]);
    const added = labels.length === 1 ? `a label${describeClass(labels[0][1].className)}` : formatCount(labels.length, "label");
    return this.#applyEdit({ labels }, `Added ${added}.`, ellipses);
  }

  /** Delete labels and reject suggestions. A deleted label is rejected too, so that no suggestion takes its position. */
  removeEllipses(ellipses) {
    const labels = ellipses.filter(({ kind }) => kind === "label").map((label) => [label, null]);
    const rejected = ellipses.map((ellipse) => [null, { ...ellipse, className: "" }]);
    const message = labels.length ? `Removed ${formatCount(labels.length, "label")}.` : `Rejected ${formatCount(ellipses.length, "suggestion")}.`;
    return this.#applyEdit({ labels, rejected }, message, ellipses);
  }

  /** Change fields of the selected label. A selected suggestion becomes a label. */
  changeSelected(changes, message) {
    const { selected } = this;
    if (!selected) return showMessage(NO_SELECTION);
    const after = { ...selected, className: this.getClass(selected), ...changes };
    if (selected.kind === "label") return this.#applyEdit({ labels: [[selected, after]] }, message);
    return this.#applyEdit({ labels: [[null, after]] }, `${message} The suggestion is now a label.`, [selected]);
  }

  /** Set the class of new labels, and of the selected ellipse. */
  async setClass(className) {
    const { selected } = this;
    const description = className ? `class ${className}` : "no class";
    this.defaultClass = className;
    if (selected?.kind === "label" && selected.className !== className) {
      return this.changeSelected({ className }, `The selected label and new labels now have ${description}.`);
    }
    if (selected?.kind === "suggestion") Object.assign(selected, { className, isClassChosen: true });
    this.onChange(false);
    showMessage(selected?.kind === "suggestion" ? `Accept (A) saves the selected suggestion with ${description}.` : `New labels get ${description}.`);
  }

  /** Set the finished rectangles; null finishes the whole frame. */
  async setRegions(regions, message) {
    const before = this.frame.regions;
    await this.#applyEdit({ regions: [before, regions] }, message);
    if (regions && (!before || regions.length < before.length)) return; // An area was reopened.
    const isFinished = ({ cx, cy }) => regions?.some((region) => containsPoint(region, { x: cx, y: cy })) ?? true;
    const [labelCount, suggestionCount] = [this.labels, this.suggestions ?? []].map((ellipses) => ellipses.filter(isFinished).length);
    const warning = suggestionCount ? ` ${formatCount(suggestionCount, "suggestion")} that you did not accept will count as background.` : "";
    showMessage(`${message} The finished area has ${formatCount(labelCount, "label")}.${warning} Teach now, or finish a few more first.`);
  }

  /** Finish the whole frame; or reopen it, with the finished regions that it had before. */
  toggleFinished() {
    const { key, regions } = this.frame;
    if (regions) {
      this.#partialRegions.set(key, regions);
      return this.setRegions(null, "Finished the image.");
    }
    const restored = this.#partialRegions.get(key) ?? [];
    return this.setRegions(restored, `Reopened the image${restored.length ? `, with ${formatCount(restored.length, "finished region")}` : ""}.`);
  }
}
