// Creates the elements of report.html. All text is inserted through textContent, so a name cannot inject markup.

const findElement = (selector) => document.querySelector(selector);
const formatCount = (n) => n.toLocaleString("en");
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const formatDuration = (s) => (s < 1 ? `${Math.round(1000 * s)} ms` : `${s.toFixed(1)} s`);

function appendElement(parent, tag, textContent = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent, className }));
}

function appendShape(parent, tag, attributes, textContent = "") {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return Object.assign(shape, { textContent });
}

// Inserts a section after the scene.
function insertSection(id, heading) {
  const section = Object.assign(document.createElement("section"), { id });
  appendElement(section, "h2", heading);
  findElement("#scene").after(section);
  return section;
}

// `entries` are pairs of a label and a color.
function appendLegend(parent, entries) {
  const legend = appendElement(parent, "p", "", "legend");
  for (const [label, color] of entries) appendElement(legend, "span", label).style.setProperty("--color", color);
  return legend;
}

// A table without rows is not inserted. `rowCount` includes the rows that the page omits.
function appendTable(parent, caption, columnNames, rows, rowCount = rows.length) {
  const table = document.createElement("table");
  if (rows.length === 0) return table;
  appendElement(table, "caption", caption);
  const header = appendElement(table, "tr");
  for (const name of columnNames) appendElement(header, "th", name);
  const omitted = rowCount > rows.length ? [[`${formatCount(rowCount - rows.length)} more`, "see report.json"]] : [];
  for (const cells of [...rows, ...omitted]) {
    const row = appendElement(table, "tr");
    for (const text of cells) appendElement(row, "td", text);
  }
  return appendElement(parent, "div", "", "table").appendChild(table);
}

// Returns the largest of 1, 2 and 5 times a power of ten that does not exceed `value`.
function roundDownToStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return Number((power * ([5, 2].find((factor) => factor * power <= value) ?? 1)).toPrecision(1));
}

// Returns the x, y, width and height of the box around two-dimensional points.
function computeBounds(points) {
  const [xs, ys] = [0, 1].map((k) => points.map((point) => point[k]));
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  return [x, y, Math.max(...xs) - x, Math.max(...ys) - y];
}
