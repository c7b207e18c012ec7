// DOM construction. User text enters a page only as text nodes or attribute values, never as markup.

export const $ = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createHtml = (tag, attributes = {}, ...children) => populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Create a legend entry: a sample of a line style, followed by `text`. */
export function createLegendEntry({ color, dash = [], width = 2 }, text) {
  const line = createSvg("line", { x1: 2, x2: 24, y1: 6, y2: 6, stroke: color, "stroke-width": width, "stroke-dasharray": dash.join(" ") });
  return createHtml("span", { class: "legend-entry" }, createSvg("svg", { "aria-hidden": true }, line), text);
}

/** Return whether the focused form control consumes this keyboard event. */
export const isTyping = ({ target, key }) =>
  target.matches("input[type=range]") ? key.startsWith("Arrow") : target.matches("input:not([type=checkbox]), select");
