// The page's tables are its CSV files, as text. Charts draw their rows. Users' text is set as text, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const FORMULA = /^[=+\-@\t\r]/;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function parse({ csv, numeric }) {
  const lines = [[]];
  for (const [, quoted, plain, end] of csv.matchAll(/(?:"([^"]*(?:""[^"]*)*)"|([^,\n]*))(,|\n)/g)) {
    const text = quoted === undefined ? plain : quoted.replaceAll('""', '"');
    lines.at(-1).push(text[0] === "'" && FORMULA.test(text.slice(1)) ? text.slice(1) : text);
    if (end === "\n") lines.push([]);
  }
  const [columns, ...cells] = lines.slice(0, -1);
  const value = (text, column) => (!numeric.includes(column) ? text : text === "" ? null : Number(text));
  return { columns, numeric, rows: cells.map((row) => Object.fromEntries(columns.map((name, i) => [name, value(row[i], name)]))) };
}

const parsed = new Map();
const table = (name) => parsed.get(name) ?? parsed.set(name, parse(data.tables[name])).get(name);

function toCsv(rows) {
  const cell = (value) => {
    if (typeof value !== "string") return value ?? "";
    return `"${(FORMULA.test(value) && Number.isNaN(Number(value)) ? "'" : "") + value.replaceAll('"', '""')}"`;
  };
  return rows.map((row) => row.map(cell).join(",") + "\n").join("");
}

function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function shown(value) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isNaN(value)) return "undefined";
  return Number.isInteger(value) ? String(value) : Math.abs(value) < 1e-4 ? value.toExponential(2) : value.toFixed(4);
}

// `sort` is a column's number from 1, negative for descending. Empty and undefined values come last either way.
function drawTable(details, { filter, sort, most }, onSort) {
  const { columns, numeric, rows } = table(details.dataset.table);
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (row) => columns.map((name) => shown(row[name])).join(" ").toLowerCase();
  const kept = words.length ? rows.filter((row) => words.every((word) => text(row).includes(word))) : [...rows];
  const by = columns[Math.abs(sort) - 1];
  const lacks = (row) => row[by] === null || Number.isNaN(row[by]);
  const order = numeric.includes(by) ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  if (by !== undefined) kept.sort((a, b) => lacks(a) - lacks(b) || Math.sign(sort) * order(a[by], b[by]) || 0);
  const className = (name) => (numeric.includes(name) ? "n" : "");
  const heading = (name, i) => {
    const button = element("button", { onclick: () => onSort(sort === i + 1 ? -sort : i + 1) }, name);
    return element("th", { className: className(name), ariaSort: name !== by ? "none" : sort > 0 ? "ascending" : "descending" }, button);
  };
  const line = (row) => element("tr", {}, ...columns.map((name) => element("td", { className: className(name) }, shown(row[name]))));
  details.querySelector("thead").replaceChildren(element("tr", {}, ...columns.map(heading)));
  details.querySelector("tbody").replaceChildren(...kept.slice(0, most).map(line));
  details.querySelector(".count").textContent = kept.length > most ? `The first ${most} of ${kept.length} rows.` : words.length ? `${kept.length} of ${rows.length} rows.` : "";
  details.querySelector(".more").hidden = kept.length <= most;
}
