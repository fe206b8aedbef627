// The address holds every choice, and each control and chart is set from it: so Back and reload cannot part them.
const ROWS = 200;
const state = () => new URLSearchParams(location.hash.slice(1));

function choose(name, value) {
  const next = state();
  next.set(name, value);
  history.replaceState(null, "", `#${next}`);
  render();
}

// Fills a menu with [value, text] pairs, and gives the chosen value.
function menu(select, entries, usual = entries[0]?.[0]) {
  const wanted = state().get(select.name);
  if (select.dataset.entries !== JSON.stringify(entries)) select.replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
  select.dataset.entries = JSON.stringify(entries);
  select.value = entries.some(([value]) => value === wanted) ? wanted : usual;
  select.onchange = () => choose(select.name, select.value);
  select.parentElement.hidden = entries.length < 2;
  return select.value;
}

function ownMenu(section, title, entries, usual) {
  const select = section.querySelector("select");
  select.previousElementSibling.textContent = title;
  return menu(select, distinct(entries).map((entry) => [entry, entry]), usual);
}

// `pixels` has raw features only, which stand for each kind.
const hasKind = (label, kind, features) => !kind || kind === features || modelOf(label).pixels;
const kindName = (kind) => data.kinds[kind] ?? (kind === "raw" ? "raw features" : "");

// With all models chosen, what shows one at a time shows the first.
function oneModel(labels, { model }) {
  return model ? modelOf(model) : (labels.map(modelOf).find((other) => !other.serves.length) ?? data.models[0]);
}

function chartView(section, part, choice) {
  const { columns, rows: all } = table(part.table);
  const side = part.kind === "pairs" ? "_a" : "";
  let rows = all.filter((row) => hasKind(row[`model${side}`], row[`features${side}`], choice.features));
  const together = part.kind === "curves" && !part.alone && !choice.model;
  const labels = distinct(rows.map((row) => row[`model${side}`]));
  const model = oneModel(part.x === "epoch" ? labels.filter((label) => modelOf(label).epochs.length) : labels, choice);
  const belongs = (label) => {
    if (part.x === "epoch") return model.epochs.some(([other]) => other === label);
    return together || label === model.label || (part.kind === "curves" && !part.alone && modelOf(label).serves.includes(model.label));
  };
  rows = rows.filter((row) => belongs(row[`model${side}`]));
  const entries = part.kind === "map" ? [] : rows.map((row) => entryOf(part, row));
  const itself = entries.find((entry) => part.kind === "pairs" && entry === `${model.label} ${rows[0].features_a}`);
  const entry = ownMenu(section, part.kind === "pairs" ? "Against" : "Show", entries, itself);
  if (entries.length) rows = rows.filter((row) => entryOf(part, row) === entry);
  const kind = columns.includes(`features${side}`) && kindName(model.pixels && !together ? "raw" : choice.features);
  const training = part.x === "epoch" && model.epochs.length && `${model.epochs[0][0]} to ${model.epochs.at(-1)[0]}`;
  const names = [training || (together ? "all models" : model.label), kind, entry !== "all" && entry && (side ? `against ${entry}` : entry)];
  const csv = () => toCsv([columns, ...rows.map((row) => columns.map((name) => row[name]))]);
  return { content: rows.length ? rows : null, names, model, entry, csv, caption: part.band && `Shaded: ${part.band_title}.` };
}

function shelfView(section, part, choice) {
  const able = part.items.filter((item) => hasKind(item.model, item.features, choice.features));
  const model = oneModel(able.map((item) => item.model), choice);
  const own = able.filter((item) => item.model === model.label);
  const entry = ownMenu(section, part.menu, own.map((item) => item.pick));
  const item = own.find((other) => other.pick === entry);
  const axes = part.kind === "matrix" && item && part.shared[item.content.axes];
  const csv = () => toCsv([["", ...axes.cells], ...unpack(item.content, axes.cells.length).map((row, i) => [axes.cells[i], ...row])]);
  return { content: item?.content, names: [model.label, kindName(item?.features ?? choice.features), entry], axes, csv, caption: axes && `${item.content.caption ?? axes.caption}.` };
}

function picture(url, text) {
  return element("figure", {}, ...(url ? [element("img", { src: url, alt: text })] : []), element("figcaption", {}, text));
}

function showCell(section, axes, { points: [{ x, y, z }] }) {
  const both = [y, x].map((cell) => picture(axes.icons[cell], axes.cells[cell]));
  section.querySelector(".cell").replaceChildren(...both, element("strong", {}, digits(z)));
}

// The file has the figure's title above it, and its data in its metadata.
async function downloadFigure(figure, title, caption, csv, name) {
  const { layout } = figure;
  const heading = { text: plain(title), subtitle: { text: plain(caption || "") }, font: { size: 14 }, x: 0.01, y: 1, yanchor: "top", pad: { t: 22 } };
  const titled = { data: figure.data, layout: { ...layout, title: heading, margin: { ...layout.margin, t: layout.showlegend ? 120 : 70 } } };
  const url = await Plotly.toImage(titled, { format: "svg", width: 800, height: layout.height + 80 });
  const svg = decodeURIComponent(url.slice(url.indexOf(",") + 1));
  const about = `<title>${plain(title)}</title><metadata>${plain(csv)}</metadata>`;
  download(`${name}.svg`, "image/svg+xml", svg.replace(/<svg[^>]*>/, (start) => start + about));
}

function renderPart(section, part, choice) {
  const view = ("table" in part ? chartView : shelfView)(section, part, choice);
  const [plot, box] = [section.querySelector(".plot"), section.querySelector("[type=checkbox]")];
  const limits = data.range ?? [-1, 1];
  if (box) {
    box.checked = (state().get(box.name) ?? String(data.range !== null)) === "true";
    box.onchange = () => choose(box.name, box.checked);
    section.querySelector(".fixed").textContent = `Fix the colours from ${limits[0]} to ${limits[1]}`;
  }
  const names = view.names.filter(Boolean).join(", ");
  const key = JSON.stringify([names, box?.checked, plot.clientWidth]);
  if (key === section.dataset.key) return;
  section.dataset.key = key;
  section.querySelector(".shows").textContent = view.content ? `${names}. ${view.caption || ""}` : `There is nothing here for ${names}.`;
  section.querySelector(".cell")?.replaceChildren();
  section.querySelectorAll("button").forEach((button) => (button.disabled = !view.content));
  Plotly.purge(plot);
  plot.replaceChildren();
  if (!view.content) return;
  if (part.kind === "pictures") {
    const row = (pictures) => element("div", { className: "row" }, ...pictures.map(([text, at]) => picture(part.shared[at], text)));
    return plot.append(...view.content.flatMap(([name, pictures]) => [element("h3", {}, name), row(pictures)]));
  }
  const figure = (width) => complete(DRAW[part.kind](part, view.content, { ...view, fixed: box?.checked ? limits : null, width }));
  Plotly.newPlot(plot, { ...figure(plot.clientWidth), config: { displayModeBar: false, responsive: true, doubleClick: false, showTips: false } });
  if (view.axes?.icons.length) for (const event of ["plotly_hover", "plotly_click"]) plot.on(event, (at) => showCell(section, view.axes, at));
  const title = `${part.title}: ${names}`;
  const name = title.toLowerCase().replace(/[^\p{L}\p{N}+]+/gu, "-").replace(/-$/, "").slice(0, 120);
  section.querySelector(".svg").onclick = () => downloadFigure(figure(800), title, view.caption, view.csv(), name);
  section.querySelector(".csv").onclick = () => download(`${name}.csv`, "text/csv", view.csv());
}

function renderTable(details) {
  const [name, input] = [details.dataset.table, details.querySelector("input")];
  const get = (what) => state().get(`${name}-${what}`);
  const how = { filter: get("filter") ?? "", sort: Number(get("sort")), most: Number(get("most") ?? ROWS) };
  if (input.value !== how.filter) input.value = how.filter;
  input.oninput = () => choose(`${name}-filter`, input.value);
  details.ontoggle = () => renderTable(details);
  details.querySelector(".more").onclick = () => choose(`${name}-most`, 5 * how.most);
  details.querySelector(".csv").onclick = () => download(`${name}.csv`, "text/csv", data.tables[name].csv);
  if (!details.open || details.dataset.key === JSON.stringify(how)) return;
  details.dataset.key = JSON.stringify(how);
  drawTable(details, how, (sort) => choose(`${name}-sort`, sort));
}

function render() {
  const main = data.models.filter((model) => !model.serves.length);
  const entries = [...(main.length > 1 ? [["", "All models"]] : []), ...data.models.map((model) => [model.label, model.label])];
  const model = menu(document.querySelector("[name=model]"), entries);
  const features = menu(document.querySelector("[name=features]"), Object.entries(data.kinds), data.features);
  document.querySelector("nav").hidden = !document.querySelector("nav label:not([hidden])");
  document.querySelectorAll(".part").forEach((section, position) => renderPart(section, data.parts[position], { model, features }));
  document.querySelectorAll("details").forEach(renderTable);
}

for (const event of ["pageshow", "hashchange", "resize"]) addEventListener(event, render);
render();
