// The page's data, and its tables. Users' text is always set as text, and never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_FIRST = 200;
const MOST_MENU_ENTRIES = 300;

const distinct = (values) => [...new Set(values)];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Replaces each reference to the pool, at any depth, by the value that it stands for.
function resolved(value) {
  if (value === null || typeof value !== "object") return value;
  if ("@" in value) return resolved(data.pool[value["@"]]);
  if (Array.isArray(value)) return value.map(resolved);
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, resolved(inner)]));
}

// Writes rows of text as our CSV files are written. Text that a spreadsheet would run gets an apostrophe.
function toCsv(rows) {
  const isNumber = (text) => /^([-+]?(\d+\.?\d*|\.\d+)|-\d[\d.]*e[-+]\d+|-inf)$/.test(text);
  const harmless = (text) => (/^[=+\-@\t\r]/.test(text) && !isNumber(text) ? `'${text}` : text);
  const quoted = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rows.map((row) => row.map((text) => quoted(harmless(text))).join(",") + "\n").join("");
}

// Writes some rows of a table as CSV.
function tableAsCsv(name, rows) {
  const columns = data.tables[name];
  return toCsv([columns.map((column) => column.name), ...rows.map((row) => columns.map((column) => column.cells[row]))]);
}

function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Gives a cell as the page shows it: a measured number is rounded, and anything else stays as it is.
function shownCell(column, row) {
  const text = column.cells[row];
  const value = Number(text);
  if (text === "NaN" && column.isNumber) return "undefined";
  if (!column.isNumber || column.isName || !Number.isFinite(value) || Number.isInteger(value)) return text;
  return Math.abs(value) < 1e-4 ? value.toExponential(2) : value.toFixed(4);
}

// Makes the control that keeps only the rows with one whole value in a column. Few values get a menu.
function filterControl(column, name) {
  const values = distinct(column.cells).filter((text) => text !== "");
  const kinds = Object.fromEntries(column.name.includes("features") ? data.menus.Features : []);
  const options = values.map((text) => new Option(Object.hasOwn(kinds, text) ? `${text} (${kinds[text]})` : text, text));
  const control =
    values.length > MOST_MENU_ENTRIES
      ? element("input", { type: "search", placeholder: "a whole value", size: 12 })
      : element("select", {}, new Option("any", ""), ...options);
  return element("label", { hidden: values.length < 2 }, `${column.name} `, Object.assign(control, { name, autocomplete: "off" }));
}

// Lists the rows that pass the filters, in order. `sort` is a column's number from 1, and negative for descending.
// Empty and undefined values come last either way.
function chosenRows(columns, filters, sort) {
  const rows = [...columns[0].cells.keys()].filter((row) => filters.every(([column, text]) => column.cells[row] === text));
  const by = columns[Math.abs(sort) - 1];
  if (!by) return rows;
  const lacks = (row) => by.cells[row] === "" || (by.isNumber && by.cells[row] === "NaN");
  const order = by.isNumber ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  return rows.sort((a, b) => lacks(a) - lacks(b) || Math.sign(sort) * order(by.cells[a], by.cells[b]) || 0);
}

// Each row starts with a cell that joins its naming columns. A narrow window shows that cell in their place.
function drawTable(details, { filters, sort, most }, onSort) {
  const columns = data.tables[details.dataset.table];
  const rows = chosenRows(columns, filters, sort);
  const naming = columns.filter((column) => column.isName);
  const className = (column) => [column.isNumber && "n", column.isName && "name"].filter(Boolean).join(" ");
  const heading = (column, position) => {
    const isSorted = Math.abs(sort) === position + 1;
    const button = element("button", { onclick: () => onSort(sort === position + 1 ? -sort : position + 1) }, column.name);
    return element("th", { className: className(column), ariaSort: !isSorted ? "none" : sort > 0 ? "ascending" : "descending" }, button);
  };
  const joined = (texts) => element("th", { className: "joined" }, texts.filter(Boolean).join(", "));
  const line = (row) => {
    const cells = columns.map((column) => element("td", { className: className(column) }, shownCell(column, row)));
    return element("tr", {}, joined(naming.map((column) => column.cells[row])), ...cells);
  };
  details.querySelector("thead").replaceChildren(element("tr", {}, joined(naming.map((column) => column.name)), ...columns.map(heading)));
  details.querySelector("tbody").replaceChildren(...rows.slice(0, most).map(line));
  const total = columns[0].cells.length;
  details.querySelector(".csv").onclick = () => download(`${details.dataset.table}.csv`, "text/csv", tableAsCsv(details.dataset.table, rows));
  const count = rows.length > most ? `The first ${most} of ${rows.length} rows.` : filters.length ? `${rows.length} of ${total} rows.` : "";
  details.querySelector(".count").textContent = count;
  details.querySelector(".more").hidden = rows.length <= most;
  const box = details.querySelector(".scroll");
  box.classList.remove("narrow");
  box.classList.toggle("narrow", naming.length > 0 && box.scrollWidth > box.clientWidth);
}
