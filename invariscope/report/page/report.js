"use strict";
// Labels arrive escaped for Plotly. Everything else is set as text, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
const font = { family: "system-ui, sans-serif", size: 12, color: "#1c2329" };
const digits = (value) => (value === null ? "undefined" : value.toPrecision(4));

function offer(select, names) {
  const before = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name)));
  if (names.includes(before)) select.value = before;
}

function lineTraces(line, group) {
  const twice = (values) => (line.flat ? [values[0], values[0]] : values);
  const x = line.flat ? [0, 1] : line.depth;
  const range = (i) => (line.low[i] === null ? "" : ` (${digits(line.low[i])} to ${digits(line.high[i])})`);
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: group };
  const band = [
    { ...edge, y: line.low },
    { ...edge, y: line.high, fill: "tonexty", fillcolor: line.colour + "22" },
  ];
  const curve = {
    x,
    y: twice(line.value),
    name: line.name,
    legendgroup: group,
    mode: line.quiet ? "lines" : "lines+markers",
    opacity: line.quiet ? 0.6 : 1,
    line: { color: line.colour, width: line.quiet ? 1.2 : 2, dash: line.flat ? "dot" : "solid" },
    hoverinfo: "text",
    text: twice(line.layers.map((layer, i) => `${line.name}<br>${layer}: ${digits(line.value[i])}${range(i)}`)),
  };
  return line.quiet || line.low.every((value) => value === null) ? [curve] : [...band, curve];
}

function levelTrace({ name, range: [low, high] }, position) {
  const shared = { name, mode: "lines", hoverinfo: "text" };
  if (high === null) {
    const line = { color: "black", width: 1.2, dash: ["dash", "dashdot", "longdash"][position % 3] };
    return { ...shared, x: [0, 1], y: [low, low], line, text: `${name}: ${digits(low)}` };
  }
  const text = `${name}: ${digits(low)} to ${digits(high)}`;
  const box = { x: [0, 1, 1, 0], y: [low, low, high, high], fill: "toself", fillcolor: "#00000018" };
  return { ...shared, ...box, line: { width: 0 }, text };
}

function drawChart(plot, chart, view) {
  const xaxis = { title: { text: view.ticks.length ? "Layer" : "Relative depth" }, zeroline: false, automargin: true };
  const every = Math.ceil((view.ticks.length * 15) / Math.max(200, plot.clientWidth - 70));
  const ticks = view.ticks.filter((_, i) => i % every === 0);
  if (ticks.length) Object.assign(xaxis, { tickvals: ticks.map((t) => t[0]), ticktext: ticks.map((t) => t[1]) });
  const traces = [...view.levels.map(levelTrace), ...view.lines.flatMap((line, i) => lineTraces(line, `${i}`))];
  const yaxis = { title: { text: chart.measure }, automargin: true };
  const legend = { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" };
  const margin = { l: 50, r: 10, t: 50, b: 40 };
  Plotly.react(plot, traces, { font, xaxis, yaxis, legend, margin, showlegend: true, height: 420, hovermode: "closest" }, config);
}

function drawMatrix(section, matrices, item) {
  const grid = matrices.grids[item.grid];
  const size = grid.cells.length;
  const values = new Int16Array(Uint8Array.from(atob(item.values), (c) => c.charCodeAt(0)).buffer);
  const z = grid.cells.map((_, row) => Array.from(values.subarray(row * size, (row + 1) * size), (v) => (v === -32768 ? null : v / 1e4)));
  const text = z.map((row, i) => row.map((value, j) => `${grid.cells[i]}<br>${grid.cells[j]}<br>${value ?? "undefined"}`));
  const line = { color: "black", width: 0.5 };
  const shapes = grid.edges.slice(1, -1).flatMap((edge) => [
    { type: "line", line, x0: edge - 0.5, x1: edge - 0.5, y0: -0.5, y1: size - 0.5 },
    { type: "line", line, y0: edge - 0.5, y1: edge - 0.5, x0: -0.5, x1: size - 0.5 },
  ]);
  const tickvals = grid.categories.map((_, i) => (grid.edges[i] + grid.edges[i + 1]) / 2 - 0.5);
  const axis = { tickvals, ticktext: grid.categories, ticks: "", automargin: true, showgrid: false, zeroline: false, constrain: "domain" };
  const plot = section.querySelector(".plot");
  section.querySelector(".note").textContent = grid.caption;
  const colorscale = ["#053061", "#4393c3", "#f7f7f7", "#d6604d", "#67001f"].map((colour, i) => [i / 4, colour]);
  const colorbar = { title: { text: matrices.unit, side: "right" }, thickness: 10, len: 0.7 };
  Plotly.react(
    plot,
    [{ type: "heatmap", z, text, hoverinfo: "text", zmin: -1, zmax: 1, colorscale, colorbar }],
    {
      font,
      shapes,
      plot_bgcolor: "#777",
      height: Math.max(300, 0.88 * plot.clientWidth),
      margin: { l: 10, r: 10, t: 30, b: 10 },
      xaxis: { ...axis, tickangle: -90, range: [-0.5, size - 0.5] },
      yaxis: { ...axis, range: [size - 0.5, -0.5], scaleanchor: "x", constraintoward: "top" },
    },
    config,
  );
}

document.querySelectorAll(".chart").forEach((section, position) => {
  const chart = data.charts[position];
  const select = section.querySelector("select");
  offer(select, chart.views.map((view) => view.name));
  select.onchange = () => drawChart(section.querySelector(".plot"), chart, chart.views[select.selectedIndex]);
  select.onchange();
});

document.querySelectorAll(".matrices").forEach((section, position) => {
  const matrices = data.matrices[position];
  section.onchange = () => {
    let items = matrices.items;
    section.querySelectorAll("select").forEach((select, level) => {
      offer(select, [...new Set(items.map((item) => item.choice[level]))]);
      items = items.filter((item) => item.choice[level] === select.value);
    });
    drawMatrix(section, matrices, items[0]);
  };
  section.onchange();
});
