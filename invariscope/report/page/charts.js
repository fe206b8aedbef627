// Turns the chart records of report/charts.py into Plotly's traces and layout. `width` is the figure's, in pixels.
const DASHES = { solid: "solid", dashed: "dash", dotted: "dot", "long-dashed": "longdash", "dash-dotted": "dashdot" };
const PIXELS_A_POINT = 1.5;
const PHONE = 500;
const FONT = { family: "system-ui, Arial, sans-serif", size: 12, color: "#1c2329" };
const PLOT_CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

const escaped = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const withoutMiddle = (text, most) => (text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const shortened = (text, most) => escaped(withoutMiddle(text, most));
const hasBars = (chart, curve) => chart.has_bars || curve.low.filter((end) => end !== null).length === 1;
const digits = (value) => (Number.isFinite(value) ? value.toPrecision(4) : "undefined");
const withOpacity = (colour, opacity) => colour + Math.round(255 * opacity).toString(16).padStart(2, "0");
const colourStops = (scale) => scale.colours.map((colour, n) => [n / (scale.colours.length - 1), colour]);

// Keeps at most one label for each 15 pixels of an axis.
function ticks(values, labels, pixels, mostLetters = 22) {
  const every = Math.ceil((15 * values.length) / Math.max(150, pixels));
  const kept = (list) => list.filter((_, n) => n % every === 0);
  return { tickvals: kept(values), ticktext: kept(labels).map((label) => shortened(label, mostLetters)) };
}

// On a phone the colour bar lies above the chart, which keeps its width.
function colourBar({ title, low, high }, width) {
  const lying = { orientation: "h", y: 1.01, yanchor: "bottom", len: 0.8, tickangle: 0, tickvals: [low, (low + high) / 2, high], tickformat: ".2~r" };
  const standing = { lenmode: "pixels", len: 200, y: 1, yanchor: "top" };
  return { thickness: 10, ...(width < PHONE ? lying : standing), title: { text: escaped(title), side: width < PHONE ? "top" : "right" } };
}

// Gives a curve's traces: the two edges of its band if it has one, and then its line.
function curveTraces(curve, position, chart, width) {
  const { style, x, y, low, high } = curve;
  const interval = (n) => (low && low[n] !== null ? ` (${digits(low[n])} to ${digits(high[n])})` : "");
  const line = {
    x,
    y,
    meta: position,
    name: shortened(curve.label, Math.floor(width / 8)),
    legendgroup: curve.label,
    showlegend: curve.is_in_legend,
    mode: style.marker === "none" ? "lines" : style.dash === "none" ? "markers" : "lines+markers",
    opacity: style.opacity,
    line: { color: style.colour, width: PIXELS_A_POINT * style.width, dash: DASHES[style.dash] },
    marker: { size: 4.5 * style.width, color: style.marker === "open" ? "#fff" : style.colour, line: { color: style.colour, width: 1 } },
    hoverinfo: "text",
    text: y.map((value, n) => `${escaped(curve.label)}<br>${curve.names[n] ? `${escaped(curve.names[n])}: ` : ""}${digits(value)}${interval(n)}`),
  };
  if (style.fill) return [{ ...line, fill: "toself", fillcolor: withOpacity(style.colour, style.fill), hoverinfo: "skip" }];
  if (!low) return [line];
  if (hasBars(chart, curve)) {
    const distances = (ends) => ends.map((end, n) => (end === null ? null : Math.abs(end - y[n])));
    const bars = { array: distances(high), arrayminus: distances(low), color: withOpacity(style.colour, 0.6), thickness: 1.2, width: 0 };
    return [{ ...line, error_y: { type: "data", ...bars } }];
  }
  const defined = (values) => values.filter((_, n) => low[n] !== null);
  const edge = { x: defined(x), mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: line.legendgroup };
  const fill = { fill: "tonexty", fillcolor: withOpacity(style.colour, 0.16 * style.opacity ** 1.5) };
  return [{ ...edge, y: defined(low) }, { ...edge, y: defined(high), ...fill }, line];
}

function rangeTrace({ label, start, stop, colour }, { low, high }) {
  const hatching = { fill: "toself", fillcolor: "#ffffff00", fillpattern: { shape: "/", fgcolor: colour, solidity: 0.1 } };
  const outline = { x: [low, high, high, low, low], y: [start, start, stop, stop, start], line: { color: colour, width: 1 } };
  return { ...hatching, ...outline, name: escaped(label), legendgroup: label, mode: "lines", hoverinfo: "text", text: `${escaped(label)}: ${digits(start)} to ${digits(stop)}` };
}

function stepShape({ label, start, stop, colour, opacity }, position, steps) {
  const legend = { name: label, legendgroup: label, showlegend: steps.findIndex((step) => step.label === label) === position };
  const look = { fillcolor: withOpacity(colour, opacity), line: { width: 1, color: "#fff" }, layer: "below" };
  return { type: "rect", x0: start, x1: stop, yref: "paper", y0: 0, y1: 1, ...look, ...legend };
}

function axisLayout(axis, pixels) {
  const ends = axis.low !== null && axis.high !== null ? { range: [axis.low, axis.high] } : axis.low === 0 ? { rangemode: "tozero" } : {};
  const labels = axis.labels.length ? ticks(axis.ticks, axis.labels, pixels) : axis.is_whole ? { tickformat: "d" } : {};
  return { title: { text: escaped(axis.title) }, zeroline: false, ...ends, ...labels };
}

function drawLines(chart, { width }) {
  const traces = [...chart.ranges.map((range) => rangeTrace(range, chart.x)), ...chart.curves.flatMap((curve, n) => curveTraces(curve, n, chart, width))];
  if (chart.key) {
    const marker = { color: [0], cmin: chart.key.low, cmax: chart.key.high, colorscale: colourStops(chart.key), colorbar: colourBar(chart.key, width) };
    traces.push({ x: [null], y: [null], mode: "markers", hoverinfo: "skip", showlegend: false, marker });
  }
  const names = traces.filter((trace) => trace.showlegend !== false).map((trace) => trace.name.length);
  const legendLines = Math.ceil(names.length / Math.max(1, Math.floor((width - 70) / (60 + 7 * Math.max(0, ...names)))));
  const layout = {
    xaxis: axisLayout(chart.x, width - 70),
    yaxis: axisLayout(chart.y, 300),
    shapes: chart.steps.map(stepShape),
    legend: { orientation: "h", x: 0, ...(chart.key && width < PHONE ? { y: 0, yref: "container" } : { y: 1.02 }), yanchor: "bottom", traceorder: "normal", maxheight: 0.9 },
    showlegend: names.length > 0,
    height: 380 + 20 * legendLines,
  };
  return chart.is_sideways ? turnedSideways(traces, layout, chart.x, width) : { traces, layout };
}

// Swaps the axes of a chart of lines, so that each label of its first axis has a row, from the top down.
function turnedSideways(traces, layout, axis, width) {
  const turned = traces.map(({ x, y, error_y, ...rest }) => ({ ...rest, x: y, y: x, ...(error_y && { error_x: error_y }) }));
  const rows = { tickvals: axis.ticks, ticktext: axis.labels.map((label) => shortened(label, width < PHONE ? 20 : 44)), range: [axis.high, axis.low], zeroline: false };
  return { traces: turned, layout: { ...layout, xaxis: layout.yaxis, yaxis: rows, height: layout.height - 290 + 26 * axis.labels.length } };
}

// Says what a chart's intervals are, and how they are drawn.
function intervalInWords(chart) {
  if (!chart.interval) return "";
  const kinds = distinct(chart.curves.filter((curve) => curve.low).map((curve) => (hasBars(chart, curve) ? "bar" : "band")));
  return kinds.length ? `Each ${kinds.sort().join(" or ")} shows the ${chart.interval}.` : "";
}

// Gives the rows of a packed matrix, to as many decimals as their 16 bits make true. An undefined value is null.
function rowsOf(values, count) {
  const steps = new Uint16Array(Uint8Array.from(atob(values.steps), (letter) => letter.charCodeAt(0)).buffer);
  const [scale, size] = [10 ** values.decimals, steps.length / count];
  const value = (step) => (step === 65535 ? null : Math.round((values.low + step * values.step) * scale) / scale);
  return Array.from({ length: count }, (_, row) => Array.from(steps.subarray(row * size, (row + 1) * size), value));
}

const unpacked = (map) => rowsOf(map.values, map.down.names.length);

// Breaks a name after its first word, so that it takes little of a phone's width.
function inTwoLines(name) {
  const [first, ...rest] = name.split(" ");
  return [first, rest.join(" ")].filter(Boolean).map((line) => shortened(line, 12)).join("<br>");
}

function mapAxisLayout(axis, pixels, width) {
  const look = { title: { text: shortened(axis.title, pixels / 6) }, ticks: "", showgrid: false, zeroline: false, constrain: "domain" };
  if (axis.shows_names || (!axis.groups.length && axis.names.length <= 40)) return { ...look, ...ticks([...axis.names.keys()], axis.names, pixels, width < PHONE ? 12 : 22) };
  const tickvals = axis.groups.map((_, n) => (axis.edges[n] + axis.edges[n + 1]) / 2 - 0.5);
  return { ...look, tickvals, ticktext: axis.groups.map((name) => (width < PHONE ? inTwoLines(name) : shortened(name, 30))) };
}

// Draws a map whose columns are times, with the line around its clusters.
function drawMapOverTime(chart, { width }) {
  const { down, across, scale, outline } = chart;
  const z = unpacked(chart);
  const text = z.map((row, i) => row.map((value, j) => `${escaped(down.names[i])}<br>${escaped(across.names[j])}<br>${value ?? "undefined"}`));
  const colours = { zmin: scale.low, zmax: scale.high, colorscale: colourStops(scale), colorbar: colourBar(scale, width) };
  const traces = [{ type: "heatmap", x: across.bounds, z, text, hoverinfo: "text", ...colours }];
  if (outline) traces.push({ x: outline.x, y: outline.y, name: escaped(outline.label), mode: "lines", hoverinfo: "skip", line: { color: outline.style.colour, width: 1.5 } });
  const height = Math.min(560, Math.max(320, 190 + 16 * down.names.length));
  const xaxis = { title: { text: escaped(across.title) }, range: [across.bounds[0], across.bounds.at(-1)], showgrid: false, zeroline: false };
  const yaxis = { ...mapAxisLayout(down, height - 120, width), range: [down.names.length - 0.5, -0.5] };
  const legend = { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom" };
  return { traces, layout: { plot_bgcolor: "#bbb", height, xaxis, yaxis, legend, showlegend: Boolean(outline) } };
}

// Draws the scores of all layers at one time of such a map, from the first layer down.
function profileFigure(chart, z, column, height) {
  const [x, names] = [z.map((row) => row[column]), chart.down.names];
  const trace = { x, y: [...names.keys()], mode: "lines+markers", marker: { size: 4 }, line: { color: FONT.color, width: 1.5 }, hoverinfo: "skip" };
  const known = z.flat().filter((value) => value !== null);
  const [low, high] = [known.reduce((a, b) => Math.min(a, b), 0), known.reduce((a, b) => Math.max(a, b), 0)];
  const xaxis = { title: { text: escaped(chart.scale.title) }, range: [low - 0.05 * (high - low), high + 0.05 * (high - low)], nticks: 4, fixedrange: true, automargin: true };
  const yaxis = { ...ticks([...names.keys()], names, height - 100, 12), range: [names.length - 0.5, -0.5], zeroline: false, showgrid: false, fixedrange: true, automargin: true };
  const title = { text: `At ${escaped(chart.across.names[column])}`, font: { size: 13 } };
  return { data: [trace], layout: { font: { ...FONT, size: 10 }, title, height, xaxis, yaxis, margin: { l: 4, r: 8, t: 30, b: 40 } }, config: PLOT_CONFIG };
}

function drawHeatMap(chart, { width, usesOtherScale }) {
  const { down, across } = chart;
  const [z, scale] = [unpacked(chart), usesOtherScale ? chart.other_scale : chart.scale];
  const text = z.map((row, i) => row.map((value, j) => `${escaped(down.names[i])}<br>${escaped(across.names[j])}<br>${value ?? "undefined"}`));
  const cells = { type: "heatmap", z, text, hoverinfo: "text", zmin: scale.low, zmax: scale.high, colorscale: colourStops(scale), colorbar: colourBar(scale, width) };
  const height = !chart.is_square ? Math.max(280, 190 + 16 * down.names.length) : width < PHONE ? width + 70 : 0.85 * width;
  const [bottom, right] = [down.names.length - 0.5, across.names.length - 0.5];
  const rule = { type: "line", line: { color: "black", width: 0.5 } };
  const shapes = [
    ...across.edges.slice(1, -1).map((edge) => ({ ...rule, x0: edge - 0.5, x1: edge - 0.5, y0: -0.5, y1: bottom })),
    ...down.edges.slice(1, -1).map((edge) => ({ ...rule, y0: edge - 0.5, y1: edge - 0.5, x0: -0.5, x1: right })),
  ];
  const size = Math.max(8, Math.min(13, (width - 150) / across.names.length / 2));
  const annotations = chart.texts.flatMap((row, y) => row.map((text, x) => ({ x, y, text, showarrow: false, font: { size, color: chart.text_colours[y][x] } })));
  const xaxis = { ...mapAxisLayout(across, width - 150, width), tickangle: -90, range: [-0.5, right] };
  const yaxis = { ...mapAxisLayout(down, height - 120, width), range: [bottom, -0.5], ...(chart.is_square && { scaleanchor: "x", constraintoward: "top" }) };
  const tight = width < PHONE && { font: { ...FONT, size: 10 }, margin: { l: 4, r: 4, t: 20, b: 4 } };
  return { traces: [cells], layout: { ...tight, plot_bgcolor: "#bbb", height, xaxis, yaxis, shapes, annotations } };
}

// Makes the figure that Plotly takes. Nothing drags or zooms, so that a swipe scrolls the page.
function plotlyFigure(chart, how) {
  const { traces, layout } = (chart.type === "Lines" ? drawLines : chart.across.bounds ? drawMapOverTime : drawHeatMap)(chart, how);
  for (const axis of [layout.xaxis, layout.yaxis]) Object.assign(axis, { fixedrange: true, automargin: true });
  return { data: traces, layout: { font: FONT, dragmode: false, hovermode: "closest", margin: { l: 45, r: 25, t: 20, b: 40 }, ...layout } };
}

// Writes the numbers of a chart as CSV: its rows of a table, or else its distributions' values, its points or its matrix.
function chartAsCsv(chart) {
  if (chart.table) return tableAsCsv(chart.table, distinct(chart.rows ?? chart.curves.flatMap((curve) => curve.rows)));
  if (chart.samples?.length) {
    const shown = chart.samples.filter(({ label }) => chart.curves.some((curve) => curve.label === label));
    const rows = shown.flatMap(({ label, layer, channels, values }) => rowsOf(values, 1)[0].flatMap((value, n) => (value === null ? [] : [[label, layer, channels[n], String(value)]])));
    return toCsv([["curve", "layer", "channel", chart.y.title], ...rows]);
  }
  if (chart.type === "Lines") {
    const points = chart.curves.filter((curve) => !curve.style.fill).flatMap(({ label, names, y }) => y.map((value, n) => [label, names[n] ?? "", String(value ?? "NaN")]));
    return toCsv([["curve", "point", chart.y.title], ...points]);
  }
  const rows = unpacked(chart).map((row, n) => [chart.down.names[n], ...row.map((value) => String(value ?? "NaN"))]);
  return toCsv([["", ...chart.across.names], ...rows]);
}

// Breaks a text into lines that fit so many pixels in a font. A word that is too long by itself is broken too.
function wrappedLines(text, font, pixels) {
  const ruler = Object.assign(element("canvas").getContext("2d"), { font });
  const lines = [];
  for (const piece of text.match(/\S{1,60}\s*/g) ?? []) {
    if (lines.length && ruler.measureText(lines.at(-1) + piece.trimEnd()).width <= pixels) lines.push(lines.pop() + piece);
    else lines.push(piece);
  }
  return lines;
}

// Draws a chart as an SVG file, with its title above it, its caption below it, and its numbers in the metadata.
async function chartAsSvg(chart, how, title, caption) {
  const width = 800;
  const figure = plotlyFigure(chart, { ...how, width });
  const url = await Plotly.toImage(figure, { format: "svg", width, height: figure.layout.height });
  let y = 6;
  const paragraph = (text, size) => {
    const lines = wrappedLines(text, `${size}px Arial`, width - 40);
    return lines.map((line) => `<text x="12" y="${(y += 1.4 * size)}" font-family="Arial, sans-serif" font-size="${size}">${escaped(line)}</text>`).join("");
  };
  const above = paragraph(title, 15);
  const plot = `<g transform="translate(0 ${y + 10})">${decodeURIComponent(url.slice(url.indexOf(",") + 1))}</g>`;
  y += 10 + figure.layout.height;
  const below = paragraph(caption, 12);
  const about = `<title>${escaped(title)}</title><metadata>${escaped(chartAsCsv(chart))}</metadata>`;
  const paper = '<rect width="100%" height="100%" fill="#fff"/>';
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${Math.ceil(y + 12)}">${about}${paper}${above}${plot}${below}</svg>`;
}
