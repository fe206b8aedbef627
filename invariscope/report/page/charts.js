// Each kind of chart turns rows into Plotly's traces and layout. `width` is that of the figure, in pixels.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const brief = (text, most) => plain(text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const finite = (value) => (Number.isFinite(value) ? value : null);
const digits = (value) => (Number.isFinite(value) ? value.toPrecision(4) : "undefined");
const distinct = (values) => [...new Set(values)];
const modelOf = (label) => data.models.find((model) => model.label === label);
const depthOf = (row) => modelOf(row.model).depths.find(([name]) => name === row.layer)[1];
const entryOf = (part, row) => part.pick.map((column) => row[column] ?? "").join(" ").trim();
const DIVERGING = ["#053061", "#4393c3", "#f7f7f7", "#d6604d", "#67001f"].map((colour, i) => [i / 4, colour]);
const DEPTHS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [200, 210, 30]];

function depthColour(depth) {
  const at = Math.min(3, Math.floor(4 * depth));
  return `rgb(${DEPTHS[at].map((from, k) => Math.round(from + (DEPTHS[at + 1][k] - from) * (4 * depth - at)))})`;
}

// At most one name for each `room` pixels.
function ticks(values, names, pixels, room = 15) {
  const every = Math.ceil((values.length * room) / Math.max(150, pixels));
  const kept = (list) => list.filter((_, i) => i % every === 0);
  return { tickvals: kept(values), ticktext: kept(names).map((name) => brief(name, 22)) };
}

function lineTraces(part, model, rows) {
  const twice = (values) => (model.flat ? [values[0], values[0]] : values);
  const end = (row, sign) => finite(part.band === "sem" ? row[part.y] + sign * row.sem : row[sign < 0 ? "ci_low" : "ci_high"]);
  const [x, quiet] = [model.flat ? [0, 1] : rows.map(depthOf), model.serves.length > 0];
  const range = (row) => (part.band && end(row, -1) !== null ? ` (${digits(end(row, -1))} to ${digits(end(row, 1))})` : "");
  const curve = {
    x,
    y: twice(rows.map((row) => finite(row[part.y]))),
    name: plain(model.label),
    legendgroup: model.label,
    mode: quiet ? "lines" : "lines+markers",
    opacity: quiet ? 0.65 : 1,
    line: { color: model.colour, width: quiet ? 1.3 : 2, dash: model.flat ? "dot" : quiet ? "dash" : "solid" },
    hoverinfo: "text",
    text: twice(rows.map((row) => `${plain(model.label)}<br>${plain(row.layer)}: ${digits(row[part.y])}${range(row)}`)),
  };
  if (!part.band) return [curve];
  const [low, high] = [-1, 1].map((sign) => twice(rows.map((row) => end(row, sign))));
  if (x.length === 1) return [{ ...curve, mode: "markers", error_y: { type: "data", array: [high[0] - curve.y[0]], arrayminus: [curve.y[0] - low[0]], visible: low[0] !== null } }];
  const has = (values) => values.filter((_, i) => low[i] !== null);
  const edge = { x: has(x), mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: model.label };
  return [{ ...edge, y: has(low) }, { ...edge, y: has(high), fill: "tonexty", fillcolor: model.colour + (quiet ? "12" : "28") }, curve];
}

function levelTrace([name, [low, high]], position) {
  const shared = { name: plain(name), mode: "lines", hoverinfo: "text" };
  if (high === null) {
    const line = { color: "black", width: 1.2, dash: ["longdash", "dashdot", "longdashdot"][position % 3] };
    return { ...shared, x: [0, 1], y: [low, low], line, text: `${plain(name)}: ${digits(low)}` };
  }
  const hatched = { fill: "toself", fillcolor: "#ffffff00", fillpattern: { shape: "/", fgcolor: "#999", solidity: 0.1 } };
  const text = `${plain(name)}: ${digits(low)} to ${digits(high)}`;
  return { ...shared, ...hatched, x: [0, 1, 1, 0, 0], y: [low, low, high, high, low], line: { color: "#777", width: 1 }, text };
}

function curves(part, rows, { entry, width }) {
  const models = distinct(rows.map((row) => row.model)).map(modelOf);
  const lists = distinct(models.filter((model) => !model.flat).map((model) => JSON.stringify(model.depths)));
  const layers = lists.length === 1 ? JSON.parse(lists[0]) : [];
  const named = layers.length ? ticks(layers.map((layer) => layer[1]), layers.map((layer) => layer[0]), width - 70) : {};
  const lines = models.flatMap((model) => lineTraces(part, model, rows.filter((row) => row.model === model.label)));
  return {
    traces: [...Object.entries(part.levels[entry] ?? {}).map(levelTrace), ...lines],
    layout: {
      xaxis: { title: { text: layers.length ? "Layer" : "Relative depth" }, zeroline: false, range: [-0.03, 1.03], ...named },
      yaxis: { title: { text: plain(part.y_title) } },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", maxheight: 0.5 },
      showlegend: true,
      height: 400 + (width < 500 ? 19 * (models.length + 1) : 0),
    },
  };
}

function profile(part, rows, { model, width }) {
  const epochs = new Map(model.epochs);
  const x = (row) => (part.x === "epoch" ? epochs.get(row.model) : (row[part.x] ?? 0));
  const traces = distinct(rows.map((row) => row.layer)).map((layer) => {
    const own = rows.filter((row) => row.layer === layer).sort((a, b) => x(a) - x(b));
    const text = own.map((row) => `${plain(layer)}, ${digits(x(row))}: ${digits(row[part.y])}`);
    const line = { color: depthColour(depthOf(own[0])), width: 1.5 };
    return { x: own.map(x), y: own.map((row) => finite(row[part.y])), name: plain(layer), mode: "lines+markers", line, marker: { size: 5 }, hoverinfo: "text", text };
  });
  const colorscale = [0, 0.25, 0.5, 0.75, 1].map((depth) => [depth, depthColour(depth)]);
  const key = { x: [null], y: [null], mode: "markers", hoverinfo: "skip", marker: { color: [0], cmin: 0, cmax: 1, colorscale, colorbar: bar("Relative depth", width) } };
  const xaxis = { title: { text: plain(part.x_title) }, zeroline: false, showticklabels: rows.some((row) => row[part.x] !== null) };
  return { traces: [...traces, key], layout: { xaxis, yaxis: { title: { text: plain(part.y_title) } }, showlegend: false, height: 400 } };
}

// On a phone the colour bar lies above the map, which keeps its width.
function bar(title, width) {
  const lying = { orientation: "h", y: 1.01, yanchor: "bottom", len: 0.9, title: { text: plain(title), side: "top" }, tickangle: 0, nticks: 4 };
  return { thickness: 10, ...(width < 500 ? lying : { lenmode: "pixels", len: 200, y: 1, yanchor: "top", title: { text: plain(title), side: "right" } }) };
}

function heatMap(z, down, across, unit, [zmin, zmax], width, height) {
  const text = z.map((row, i) => row.map((value, j) => `${plain(down[i])}<br>${plain(across[j])}<br>${digits(value)}`));
  const colorscale = zmin === -zmax ? DIVERGING : "Viridis";
  const axis = (names, pixels) => ({ ...ticks([...names.keys()], names, pixels), ticks: "", showgrid: false, zeroline: false, constrain: "domain" });
  return {
    traces: [{ type: "heatmap", z, text, hoverinfo: "text", zmin, zmax, colorscale, colorbar: bar(unit, width) }],
    layout: {
      plot_bgcolor: "#bbb",
      height,
      xaxis: { ...axis(across, width - 150), tickangle: -90, range: [-0.5, across.length - 0.5] },
      yaxis: { ...axis(down, height - 120), range: [down.length - 0.5, -0.5] },
    },
  };
}

function crossed(rows, down, across, y) {
  const [rowNames, columnNames] = [distinct(rows.map(down)), distinct(rows.map(across))];
  const z = rowNames.map(() => columnNames.map(() => null));
  for (const row of rows) z[rowNames.indexOf(down(row))][columnNames.indexOf(across(row))] = finite(row[y]);
  return [z, rowNames, columnNames];
}

function map(part, rows, { width }) {
  const [z, down, across] = crossed(rows, (row) => entryOf(part, row), (row) => row.layer, part.y);
  return heatMap(z, down, across, part.y_title, [0, 1], width, Math.max(280, 170 + 16 * down.length));
}

function pairs(part, rows, { fixed, width }) {
  const [z, down, across] = crossed(rows, (row) => row.layer_a, (row) => row.layer_b, part.y);
  const values = z.flat().filter((value) => value !== null);
  const figure = heatMap(z, down, across, part.y_title, fixed ?? [Math.min(...values), Math.max(...values)], width, Math.max(420, 0.8 * width));
  const owner = (side) => ({ text: `${brief(rows[0][`model_${side}`], 34)}, ${rows[0][`features_${side}`]}` });
  figure.layout.yaxis.title = owner("a");
  figure.layout.xaxis.title = owner("b");
  return figure;
}

function unpack(content, size) {
  const steps = new Uint16Array(Uint8Array.from(atob(content.values), (c) => c.charCodeAt(0)).buffer);
  const value = (step) => (step === 65535 ? null : content.low + step * content.step);
  return Array.from({ length: size }, (_, row) => Array.from(steps.subarray(row * size, (row + 1) * size), value));
}

function matrix(part, content, { fixed, width }) {
  const { cells, edges, groups, titles } = part.shared[content.axes];
  const figure = heatMap(unpack(content, cells.length), cells, cells, part.y_title, fixed ?? content.range, width, width < 500 ? width + 70 : 0.85 * width);
  const [line, end] = [{ color: "black", width: 0.5 }, cells.length - 0.5];
  figure.layout.shapes = edges.slice(1, -1).flatMap((edge) => [
    { type: "line", line, x0: edge - 0.5, x1: edge - 0.5, y0: -0.5, y1: end },
    { type: "line", line, y0: edge - 0.5, y1: edge - 0.5, x0: -0.5, x1: end },
  ]);
  const named = { tickvals: groups.map((_, i) => (edges[i] + edges[i + 1]) / 2 - 0.5), ticktext: groups.map((name) => brief(name, width < 500 ? 14 : 30)) };
  const axes = [figure.layout.yaxis, figure.layout.xaxis];
  axes.forEach((axis, i) => Object.assign(axis, groups.length ? named : { showticklabels: cells.length <= 40 }, titles ? { title: { text: titles[i] } } : {}));
  Object.assign(axes[0], { scaleanchor: "x", constraintoward: "top" });
  return figure;
}

// Nothing drags or zooms, so that a swipe scrolls the page.
function complete({ traces, layout }) {
  for (const axis of [layout.xaxis, layout.yaxis]) Object.assign(axis, { fixedrange: true, automargin: true });
  const font = { family: "system-ui, Arial, sans-serif", size: 12, color: "#1c2329" };
  return { data: traces, layout: { font, dragmode: false, hovermode: "closest", margin: { l: 45, r: 25, t: 20, b: 40 }, ...layout } };
}

const DRAW = { curves, profile, map, pairs, matrix };
