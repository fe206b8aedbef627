// The menus, and what they choose. The address holds every choice, and each control and chart is set from it, so that
// going back or reloading cannot part them.
const [MODEL, FEATURES, ALL_MODELS] = ["Model", "Features", ""];
const state = () => new URLSearchParams(location.hash.slice(1));
let isPrinting = false;

const pageSections = data.sections.map((pageSection) => pageSection.chartChoices.map((chartChoice) => ({ ...chartChoice, when: resolved(chartChoice.when) })));
const menusOf = (chartChoices) => distinct(chartChoices.flatMap((chartChoice) => Object.keys(chartChoice.when)));
// A menu that several sections have stands once, at the top of the page.
const sharedMenus = distinct([MODEL, FEATURES, ...pageSections.flatMap(menusOf).filter((name, n, all) => all.indexOf(name) < n)]);

// Writes into the address something that the page already shows.
function remember(name, value) {
  const next = state();
  next.set(name, value);
  history.replaceState(null, "", `#${next}`);
}

function choose(name, value) {
  remember(name, value);
  render();
}

// A list of names stands in the address with a line break between two.
const rememberedList = (name) => state().get(name)?.split("\n").filter(Boolean) ?? [];

// Shows a menu of [value, text] entries within a parent, and returns the value that is chosen.
function menu(parent, title, name, entries, usual) {
  let select = [...parent.querySelectorAll("select")].find((each) => each.name === name);
  if (!select) parent.append(element("label", {}, `${title} `, (select = element("select", { name, autocomplete: "off" }))));
  if (select.dataset.entries !== JSON.stringify(entries)) select.replaceChildren(...entries.map(([value, text]) => new Option(withoutMiddle(text, innerWidth < PHONE ? 36 : 90), value)));
  select.dataset.entries = JSON.stringify(entries);
  const chosen = [state().get(name), usual, entries[0]?.[0]].find((wanted) => entries.some(([value]) => value === wanted));
  select.value = chosen;
  select.onchange = () => choose(name, select.value);
  select.parentElement.hidden = entries.length < 2;
  return chosen;
}

// Keeps the charts that suit these choices. One that does not mind a menu suits each of its entries.
function suiting(chartChoices, choices) {
  const made = Object.entries(choices).filter(([, value]) => value !== undefined);
  return chartChoices.filter((chartChoice) => made.every(([name, value]) => chartChoice.when[name]?.includes(value) ?? true));
}

const entriesOf = (chartChoices, name) => distinct(chartChoices.flatMap((chartChoice) => chartChoice.when[name] ?? [])).map((value) => [value, value]);

// Finds a section's charts for the shared choices. Where it cannot show all models together, it shows the first.
function chartChoicesFor(chartChoices, choices) {
  const direct = suiting(chartChoices, choices);
  if (direct.length || choices[MODEL] !== ALL_MODELS) return { found: direct, note: "" };
  const found = data.models.map((model) => suiting(chartChoices, { ...choices, [MODEL]: model.label })).find((own) => own.length);
  return { found: found ?? [], note: "It takes one model at a time: choose another under Model." };
}

// Says why a section has nothing for the shared choices.
function whyEmpty(chartChoices, choices) {
  const model = data.models.find((each) => each.label === choices[MODEL]);
  const kind = Object.fromEntries(data.menus[FEATURES])[choices[FEATURES]];
  if (!suiting(chartChoices, { [MODEL]: model?.label }).length) return `This was not computed for ${model.label}.`;
  if (model && kind && !model.kinds.includes(choices[FEATURES])) return `${model.label} has no ${kind}. Choose other features.`;
  const further = Object.entries(choices).filter(([name]) => ![MODEL, FEATURES].includes(name) && menusOf(chartChoices).includes(name));
  return `This was not computed for ${[model?.label, kind, ...further.map(([, value]) => value)].filter(Boolean).join(", ")}.`;
}

// Shows the two images of the cell under the pointer. After a click they stay, until that cell is clicked again.
// `heldNames` are those of the held cell's row and column, and `onHold` is told of new ones.
function showCellsImages(plot, box, { down, across }, heldNames, onHold) {
  const [y, x] = [down.names.indexOf(heldNames[0]), across.names.indexOf(heldNames[1])];
  let held = x >= 0 && y >= 0 ? { x, y } : null;
  const show = ({ x, y }) => {
    const both = [picture(down.pictures[y], down.names[y]), picture(across.pictures[x], across.names[x])];
    box.replaceChildren(...both, element("strong", {}, `r = ${plot.data[0].z[y][x] ?? "undefined"}${held ? " (held)" : ""}`));
  };
  plot.on("plotly_hover", ({ points }) => held || show(points[0]));
  plot.on("plotly_click", ({ points: [point] }) => {
    held = held?.x === point.x && held?.y === point.y ? null : point;
    onHold(held ? [down.names[held.y], across.names[held.x]] : []);
    show(point);
  });
  show(held ?? { x: Math.min(1, across.names.length - 1), y: 0 });
}

// Shows the layers' scores at the time under the pointer. It begins with the time of the highest score.
function showProfile(plot, box, chart) {
  const { z } = plot.data[0];
  const profile = element("div");
  box.replaceChildren(profile);
  const show = (column) => Plotly.react(profile, profileFigure(chart, z, column, innerWidth < PHONE ? 260 : plot.layout.height));
  for (const event of ["plotly_hover", "plotly_click"]) plot.on(event, ({ points: [point] }) => show(point.pointIndex[1]));
  const highest = z[0].map((_, column) => Math.max(...z.map((row) => row[column] ?? -Infinity)));
  show(highest.indexOf(Math.max(...highest)));
}

// Leaves out of a chart the curves and ranges that the reader has hidden by clicking on the legend.
function asShown(chart, plot) {
  if (chart.type !== "Lines") return chart;
  const isShown = (trace) => trace.visible !== "legendonly";
  const curves = plot.data.filter((trace) => "meta" in trace && isShown(trace)).map((trace) => chart.curves[trace.meta]);
  return { ...chart, curves, ranges: chart.ranges.filter((_, n) => isShown(plot.data[n])) };
}

function renderSection(section, position, choices) {
  const { title } = data.sections[position];
  let { found, note } = chartChoicesFor(pageSections[position], choices);
  for (const name of menusOf(pageSections[position]).filter((name) => !sharedMenus.includes(name))) {
    const usual = data.opening[name] ?? found.find((chartChoice) => chartChoice.is_preferred)?.when[name][0];
    found = suiting(found, { [name]: menu(section.querySelector(".menus"), name, `${name}${position}`, entriesOf(found, name), usual) });
  }
  const [chartChoice] = found;
  const [plot, box, checkbox] = [".plot", ".cell", "[type=checkbox]"].map((selector) => section.querySelector(selector));
  checkbox.checked = state().get(checkbox.name) === "true";
  checkbox.onchange = () => choose(checkbox.name, checkbox.checked);
  const picked = state().get(`picked${position}`);
  const [heldName, hiddenName] = [`held${position}`, `hidden${position}`];
  const key = () => JSON.stringify([pageSections[position].indexOf(chartChoice), chartChoice ? note : choices, checkbox.checked, picked, state().get(heldName), state().get(hiddenName), section.clientWidth]);
  if (key() === section.dataset.key) return;
  section.dataset.key = key();
  const rememberList = (name, names) => {
    remember(name, names.join("\n"));
    section.dataset.key = key();
  };

  const chart = chartChoice && resolved(chartChoice.chart);
  const caption = chart ? [intervalInWords(chart), chart.caption].filter(Boolean).join(" ") : "";
  const shows = `This shows ${chartChoice?.shows.replace(/^All models/, "all models")}.`;
  section.className = `part ${chart?.type ?? "Empty"}`;
  section.querySelector(".shows").textContent = chart ? [shows, caption, note].filter(Boolean).join(" ") : whyEmpty(pageSections[position], choices);
  section.querySelector(".downloads").hidden = !["Lines", "HeatMap"].includes(chart?.type);
  checkbox.parentElement.hidden = !chart?.other_scale;
  const isOverTime = Boolean(chart?.across?.bounds);
  box.hidden = !(isOverTime || chart?.down?.pictures.length);
  box.classList.toggle("profile", isOverTime);
  for (const drawn of [plot, ...section.querySelectorAll(".js-plotly-plot")]) Plotly.purge(drawn);
  plot.replaceChildren();
  if (!chart) return;
  if (chart.type === "Sheet") return drawSheet(plot, chart);
  if (chart.type === "Browser") return drawBrowser(plot, chart, picked, (name) => choose(`picked${position}`, name));

  if (chart.other_scale) checkbox.nextElementSibling.textContent = `Colour from ${[chart.other_scale.low, chart.other_scale.high].map((end) => Number(end.toPrecision(3))).join(" to ")}`;
  const how = { width: plot.clientWidth, usesOtherScale: checkbox.checked && chart.other_scale };
  const figure = plotlyFigure(chart, how);
  for (const trace of figure.data) if (rememberedList(hiddenName).includes(trace.legendgroup)) trace.visible = "legendonly";
  Plotly.newPlot(plot, { ...figure, config: PLOT_CONFIG });
  plot.on("plotly_restyle", () => {
    const ofOtherCharts = rememberedList(hiddenName).filter((label) => !plot.data.some((trace) => trace.legendgroup === label));
    rememberList(hiddenName, distinct([...ofOtherCharts, ...plot.data.filter((trace) => trace.visible === "legendonly").map((trace) => trace.legendgroup)]));
  });
  if (isOverTime) showProfile(plot, box, chart);
  else if (!box.hidden) showCellsImages(plot, box, chart, rememberedList(heldName), (names) => rememberList(heldName, names));
  const heading = `${title}: ${chartChoice.shows}`;
  const name = heading.toLowerCase().replace(/[^\p{L}\p{N}+]+/gu, "-").replace(/-$/, "").slice(0, 120);
  section.querySelector(".svg").onclick = async () => download(`${name}.svg`, "image/svg+xml", await chartAsSvg(asShown(chart, plot), how, heading, caption));
  section.querySelector(".csv").onclick = () => download(`${name}.csv`, "text/csv", chartAsCsv(asShown(chart, plot)));
}

function renderTable(details) {
  const name = details.dataset.table;
  const saved = (what) => state().get(`${name}-${what}`);
  details.dataset.usual ??= details.open;
  const wasOpen = () => (saved("open") ?? details.dataset.usual) === "true";
  // The browser tells of a toggle only later. So the address sets the table only when the address has changed.
  if (details.dataset.wasOpen !== String(wasOpen())) details.open = wasOpen();
  details.dataset.wasOpen = wasOpen();
  details.ontoggle = () => {
    if (details.open !== wasOpen()) remember(`${name}-open`, details.open);
    renderTable(details);
  };
  if (!details.open) return;
  const columns = data.tables[name].filter((column) => column.isName || !column.isNumber);
  const parent = details.querySelector(".filters");
  if (!parent.children.length) parent.append(...columns.map((column) => filterControl(column, `${name}-only-${column.name}`)));
  const values = [...parent.querySelectorAll("select, input")].map((control) => {
    const value = state().get(control.name) ?? "";
    if (control.value !== value) control.value = value;
    control.oninput = () => choose(control.name, control.value);
    return control.value;
  });
  const [sort, most] = [Number(saved("sort")), isPrinting ? Infinity : Number(saved("most") ?? ROWS_AT_FIRST)];
  details.querySelector(".more").onclick = () => choose(`${name}-most`, 5 * most);
  const key = JSON.stringify([values, sort, most, details.clientWidth]);
  if (key === details.dataset.key) return;
  details.dataset.key = key;
  const filters = columns.map((column, n) => [column, values[n]]).filter(([, value]) => value !== "");
  drawTable(details, { filters, sort, most }, (next) => choose(`${name}-sort`, next));
}

function render() {
  const [nav, choices] = [document.querySelector("nav"), {}];
  for (const name of sharedMenus) {
    const entries = data.menus[name] ?? entriesOf(suiting(pageSections.flat(), { [MODEL]: choices[MODEL] || undefined }), name);
    choices[name] = menu(nav, name, name.toLowerCase(), entries, data.opening[name]);
  }
  nav.hidden = !nav.querySelector("label:not([hidden])");
  document.querySelectorAll(".part").forEach((section, position) => renderSection(section, position, choices));
  document.querySelectorAll("details").forEach(renderTable);
}

for (const event of ["pageshow", "hashchange", "resize"]) addEventListener(event, render);
for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    isPrinting = event === "beforeprint";
    document.querySelectorAll("details").forEach(renderTable);
  });
}
render();
