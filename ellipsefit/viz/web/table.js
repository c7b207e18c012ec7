// Tables: the sortable table of ellipses, static summary tables, and CSV download.
import { createHtml } from "./dom.js";
import { formatSignificant } from "./numbers.js";

const PAGE_ROW_COUNT = 200;
const FORMULA_PATTERN = /^'*(\s*[=+\-@]|[\t\r])/;

/** A table that sorts and selects. A column is {id, title, getValue(row), getText(row)}. */
export class SortableTable {
  rows = [];
  selected = null;
  #columns = [];
  #rowLimit = PAGE_ROW_COUNT;

  /** `container` scrolls, and holds the table and a button for more rows. `onSelect(row)` receives clicks. */
  constructor(container, sortId, onSelect) {
    Object.assign(this, { container, sortId, onSelect, isDescending: true });
    [this.table, this.moreButton] = [container.querySelector("table"), container.querySelector("button")];
    this.moreButton.onclick = () => {
      this.#rowLimit += 5 * PAGE_ROW_COUNT;
      this.#renderRows();
    };
  }

  setColumns(columns) {
    this.#columns = columns;
    this.headers = columns.map(({ id, title }) => {
      const header = createHtml("th", { scope: "col" }, createHtml("button", { title: "Sort by this column" }, title));
      header.onclick = () => {
        Object.assign(this, { isDescending: id === this.sortId && !this.isDescending, sortId: id });
        this.setRows(this.rows, true);
      };
      return header;
    });
    this.table.tHead.replaceChildren(createHtml("tr", {}, ...this.headers));
  }

  setRows(rows, resetScroll) {
    const sortColumn = this.#columns.find(({ id }) => id === this.sortId);
    const getKey = (row) => sortColumn.getValue(row) ?? -Infinity;
    const compareRows = (first, second) => (getKey(first) < getKey(second) ? -1 : +(getKey(first) > getKey(second)));
    this.rows = rows.toSorted((first, second) => compareRows(first, second) * (this.isDescending ? -1 : 1));
    const order = this.isDescending ? "descending" : "ascending";
    this.headers.forEach((header, index) => header.setAttribute("aria-sort", this.#columns[index] === sortColumn ? order : "none"));
    if (resetScroll) [this.#rowLimit, this.container.scrollTop] = [PAGE_ROW_COUNT, 0];
    this.#renderRows();
  }

  selectRow(row) {
    this.selected = row;
    this.#renderRows();
    const [element, { container }] = [this.table.querySelector("tr.selected"), this];
    if (!element) return;
    const centeredTop = element.offsetTop - container.clientHeight / 2;
    if (Math.abs(centeredTop - container.scrollTop) > container.clientHeight / 2 - 2 * element.offsetHeight) container.scrollTop = centeredTop;
  }

  /** Return the row `offset` positions after the selected one, or the first row if none is selected. */
  getAdjacentRow(offset) {
    return this.rows[this.selected ? this.rows.indexOf(this.selected) + offset : 0];
  }

  #renderRows() {
    const visible = this.rows.filter((row, index) => index < this.#rowLimit || row === this.selected);
    const elements = visible.map((row) => {
      const cells = this.#columns.map(({ getText }) => createHtml("td", {}, getText(row)));
      const element = createHtml("tr", { class: row === this.selected ? "selected" : "" }, ...cells);
      element.onclick = () => this.onSelect(row);
      return element;
    });
    this.table.tBodies[0].replaceChildren(...elements);
    this.moreButton.hidden = this.rows.length <= this.#rowLimit;
  }
}

/** Create the element for a `Table` of report.py. `findAction(firstCell)` may return a click handler for that cell. */
export function createSummaryTable({ title, columns, rows }, findAction) {
  const formatCell = (cell) => (typeof cell === "number" && !Number.isInteger(cell) ? formatSignificant(cell, 4) : (cell ?? ""));
  const body = createHtml("tbody");
  for (const [first, ...others] of rows) {
    const onclick = findAction(first);
    const name = onclick ? Object.assign(createHtml("button", { title: "Open this image" }, first), { onclick }) : formatCell(first);
    body.append(createHtml("tr", {}, createHtml("td", {}, name), ...others.map((cell) => createHtml("td", {}, formatCell(cell)))));
  }
  const head = createHtml("thead", {}, createHtml("tr", {}, ...columns.map((column) => createHtml("th", { scope: "col" }, column))));
  const table = createHtml("table", { "aria-label": title }, head, body);
  return createHtml("section", {}, createHtml("h3", {}, title), createHtml("div", { tabindex: 0 }, table));
}

/** Download `rows` of cells as a CSV file. Text that a spreadsheet would run as a formula is escaped. */
export function downloadCsv(fileName, rows) {
  const formatCell = (cell) => (typeof cell === "string" ? `"${FORMULA_PATTERN.test(cell) ? "'" : ""}${cell.replaceAll('"', '""')}"` : (cell ?? ""));
  const text = rows.map((cells) => `${cells.map(formatCell).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  createHtml("a", { href, download: fileName }).click();
}
