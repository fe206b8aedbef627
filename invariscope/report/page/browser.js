// Draws the `Browser` record of report/charts.py: one channel at a time, which the reader picks.

// Draws a chart of lines into an empty element that is already on the page.
function plotLines(box, chart) {
  const figure = plotlyFigure(chart, { width: box.clientWidth });
  Plotly.newPlot(box, { ...figure, layout: { ...figure.layout, height: 330 }, config: PLOT_CONFIG });
}

// Makes the box in which a channel's name is typed, and a row of buttons for each list of channels.
function channelControls({ names, lists, doubts }, chosen, pick) {
  const options = element("datalist", { id: "channel-names" }, ...names.slice(0, MOST_MENU_ENTRIES).map((name) => new Option(name)));
  const typed = element("input", { value: names[chosen], size: 10, autocomplete: "off", name: "channel" });
  typed.setAttribute("list", options.id);
  typed.onchange = () => {
    typed.setCustomValidity(names.includes(typed.value.trim()) ? "" : `The channels run from ${names[0]} to ${names.at(-1)}.`);
    if (typed.reportValidity()) pick(typed.value.trim());
  };
  const button = (channel) => element("button", { ariaPressed: String(channel === chosen), onclick: () => pick(names[channel]) }, names[channel] + (doubts[channel] ? "*" : ""));
  const rows = lists.map(([title, channels]) => element("div", { className: "choices" }, element("span", {}, title), ...channels.map(button)));
  return [element("label", {}, "Channel ", typed, options), ...rows];
}

function strongestImages(browser, chosen) {
  const [places, strengths] = [browser.strongest, browser.strengths].map((values) => rowsOf(values, browser.names.length)[chosen]);
  const shown = places.flatMap((place, n) => {
    if (place === null) return [];
    const [name, url] = browser.pictures[Math.round(place)];
    return [picture(url, `${name}\n+${strengths[n].toFixed(1)} SD`)];
  });
  const title = shown.length ? "The images that drive it most" : "No image drives it above its mean";
  return element("div", { className: "sheet" }, element("h3", {}, title), element("div", { className: "row" }, ...shown));
}

function drawBrowser(plot, browser, wanted, pick) {
  const { names, profile, scatter } = browser;
  const chosen = names.includes(wanted) ? names.indexOf(wanted) : (browser.lists[0]?.[1][0] ?? 0);
  const facts = Object.entries(browser.facts).map(([name, values]) => `${name} ${digits(values[chosen])}`);
  const values = profile && rowsOf(browser.values, names.length);
  if (profile) facts.unshift(`tolerance ${values[chosen][browser.column]?.toFixed(3) ?? "undefined"}`);
  const doubt = browser.doubts[chosen] ? ` It has ${browser.doubts[chosen]}, so its tolerance is unreliable.` : "";
  const boxes = [profile, scatter].filter(Boolean).map(() => element("div"));
  const about = element("p", { className: "facts" }, element("strong", {}, `Channel ${names[chosen]}: `), `${facts.join(", ")}.${doubt}`);
  plot.append(...channelControls(browser, chosen, pick), about, strongestImages(browser, chosen), element("div", { className: "pair" }, ...boxes));
  if (!profile) return;

  const own = profile.curves.at(-1);
  const y = own.rows.map((column) => (column < 0 ? 1 : values[chosen][column]));
  plotLines(boxes[0], { ...profile, curves: [...profile.curves.slice(0, -1), { ...own, y, label: `Channel ${names[chosen]}` }] });

  const curves = scatter.curves.map((curve) => ({ ...curve, y: curve.rows.map((row) => values[row][browser.column]), names: curve.rows.map((row) => names[row]) }));
  const marked = curves.filter((curve) => curve.rows.includes(chosen)).map((curve) => {
    const only = (list) => [list[curve.rows.indexOf(chosen)]];
    return { ...own, style: { ...own.style, width: 2.4 }, label: `Channel ${names[chosen]}`, x: only(curve.x), y: only(curve.y), names: only(curve.names) };
  });
  plotLines(boxes[1], { ...scatter, curves: [...curves, ...marked] });
  boxes[1].on("plotly_click", ({ points: [point] }) => pick([...curves, ...marked][point.data.meta].names[point.pointIndex]));
}
