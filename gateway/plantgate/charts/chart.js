// Every chart of the console and of the reports, drawn by uPlot. A report holds this file, so it imports nothing.
// figure.py describes a chart's values. The console also gives `gutter`, the room for the levels' labels, `bare` for no
// axes, `y.least`, a curve's `dash`, `width` and `unit`, and a mark's `chosen`. With `readout(x, perPx)` it words the
// tooltip itself, and with `select(from, to)` it does its own zooming. Colours are the page's CSS variables.

const PENS = 7;
const NEAR_PX = 20; // how far from the cursor a point or a mark is still told
const FONT = "11px system-ui, sans-serif";
const DIVERGING = [[33, 102, 172], [247, 247, 247], [178, 24, 43]]; // prettier-ignore
const RISING = [[0, 34, 78], [124, 123, 120], [254, 232, 56]]; // prettier-ignore
const { linear, stepped } = uPlot.paths;
const STYLES = {
  line: { paths: linear() },
  held: { paths: stepped({ align: 1 }) },
  step: { paths: stepped({ align: -1 }) },
  band: { paths: linear(), alpha: 0.25, width: 0, filled: true },
  boxes: { paths: boxes, alpha: 0.3, width: 0, filled: true },
  marked: { paths: linear(), size: 6 },
  dots: { paths: () => null, size: 3 },
  rings: { paths: () => null, size: 6, hollow: true },
};

const shown = new Map(); // by node: the chart's latest values, and its uPlot
const watcher = new ResizeObserver((changes) => {
  for (const [node, { plot }] of shown) {
    if (node.isConnected) continue;
    plot?.destroy();
    watcher.unobserve(node);
    shown.delete(node);
  }
  for (const { target } of changes) if (shown.has(target)) render(target);
});
addEventListener("themechange", () => shown.forEach((_, node) => render(node)));

/** Draw, or draw again. The chart fills `node` for as long as that is on the page. Those of a `group` move together. */
export function drawChart(node, chart, group) {
  const { curves = [], levels = [], marks = [] } = chart;
  const view = shown.get(node) ?? { group, colour: (name) => getComputedStyle(node).getPropertyValue(`--${name}`) };
  shown.set(node, Object.assign(view, { chart: { ...chart, curves, levels, marks } }));
  watcher.observe(node);
  render(node);
  return node;
}

function render(node) {
  if (!node.clientWidth) return;
  const view = shown.get(node);
  const { title, curves, levels, height = node.clientHeight } = view.chart;
  const size = { width: node.clientWidth, height };
  const data = [
    null,
    ...(curves.length ? curves.map(({ x, y, low, across }) => (low ? [x, y, low, across] : [x, y])) : [[[], []]]),
  ];
  const names = curves.map(({ name, style }) => name + style).join();
  if (view.names !== names) {
    view.plot?.destroy();
    Object.assign(view, { names, plot: new uPlot({ ...size, ...options(view) }, data, node) });
  } else {
    view.plot.setSize(size);
    view.plot.setData(data);
  }
  const drawn = curves.filter(({ y }) => y.some(known)).map(({ name }) => name);
  const told = [title, ...drawn, ...levels.map(([text]) => text)].filter(Boolean);
  Object.assign(view.plot.ctx.canvas, { role: "img", ariaLabel: `Chart of ${told.join(", ")}` });
}

function options(view) {
  const { chart, colour, group } = view;
  const tip = Object.assign(document.createElement("output"), { hidden: true });
  const curves = chart.curves.map((curve, place) => series(curve, place, colour));
  const still = chart.bare || chart.gutter != null; // the console redraws every second, which would undo a zoom
  return {
    mode: 2, // each curve has its own x values
    title: chart.title,
    padding: chart.bare ? [2, 0, 2, 0] : [6, chart.cells ? 76 : (chart.gutter ?? 20), 0, 0],
    tzDate: (at) => dateOf(at, chart.x),
    scales: {
      x: { time: isTime(chart.x), range: () => xRange(view.chart) },
      y: { range: () => yRange(view.chart) },
    },
    axes: [axis("x", chart, colour), axis("y", chart, colour)],
    series: [{}, ...(curves.length ? curves : [{}])],
    legend: { show: !still && !chart.cells, live: false },
    cursor: {
      show: !chart.bare,
      y: false,
      points: { show: false },
      dataIdx: () => null,
      drag: chart.select ? { x: true, y: false, dist: 8, setScale: false } : { x: !still, y: !still, uni: 20, dist: 4 },
      sync: { key: group },
    },
    hooks: {
      ready: [(plot) => plot.over.append(tip)],
      drawAxes: [(plot) => annotate(plot, view)],
      setCursor: [(plot) => tell(plot, view.chart, tip)],
      setSelect: [(plot) => selected(plot, view.chart)],
    },
  };
}

function selected(plot, { select }) {
  const { left, width } = plot.select;
  if (!select || !width) return;
  plot.setSelect({ width: 0, height: 0 }, false);
  select(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
}

/** From each `low` up to its `y`, and as far `across` from its `x`: the values lay somewhere in there. */
function boxes(plot, index) {
  const [[x, high, low, across], fill] = [plot.data[index], new Path2D()];
  const [px, py] = [(at) => Math.round(plot.valToPos(at, "x", true)), (at) => plot.valToPos(at, "y", true)];
  x.forEach((at, i) => {
    if (known(high[i])) fill.rect(px(at), py(high[i]) - 1, px(at + across[i]) - px(at), py(low[i]) - py(high[i]) + 2);
  });
  const clip = new Path2D();
  clip.rect(plot.bbox.left, plot.bbox.top, plot.bbox.width, plot.bbox.height);
  return { fill, clip };
}

function series({ name, style, colour: own, ...look }, place, colour) {
  const { paths, alpha = 1, width = 1.5, dash, size, filled, hollow } = { ...STYLES[style], ...look };
  const stroke = () => colour(own ?? `pen${place % PENS}`);
  // No line can show a value that has a gap on both sides, so that gets a dot.
  const dotted = (y, i) => size || (!filled && known(y[i]) && !known(y[i - 1]) && !known(y[i + 1]));
  const filter = (plot, index) => [...plot.data[index][1].keys()].filter((i) => dotted(plot.data[index][1], i));
  const points = {
    show: false,
    filter,
    size: size ?? 3,
    width: hollow ? 1.2 : 0,
    stroke,
    fill: hollow ? () => colour("panel") : stroke,
  };
  const dashes = dash?.map((length) => length * devicePixelRatio);
  return { label: name, paths, alpha, width, stroke, points, dash: dashes, fill: filled ? stroke : null };
}

const known = (value) => value != null;
const number = (value) => String(Number(value.toPrecision(6)));
const isTime = (axis) => axis.time || known(axis.offset_s);
const dateOf = (at, { offset_s }) =>
  known(offset_s) ? uPlot.tzDate(new Date((at + offset_s) * 1000), "Etc/UTC") : new Date(at * 1000);

function axis(key, chart, colour) {
  const { label, names, suffix = "" } = chart[key];
  const values = (plot, ticks, _, __, step) => {
    if (!isTime(chart[key])) return ticks.map((tick) => (names ? (names[tick] ?? "") : number(tick) + suffix));
    const days = plot.scales.x.max - plot.scales.x.min > 86400 ? "{WWW} " : "";
    const form = step >= 86400 ? "{WWW} {D} {MMM}" : step >= 60 ? `${days}{HH}:{mm}` : "{HH}:{mm}:{ss}";
    return ticks.map((tick) => uPlot.fmtDate(step < 1 ? `${form}.{fff}` : form)(dateOf(tick, chart.x)));
  };
  const widest = (texts) => Math.max(0, ...(texts ?? []).map((text) => 6.2 * text.length)) + 12;
  return {
    scale: key,
    show: !chart.bare,
    values,
    ...(names && { incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000] }),
    ...(label && { label, labelSize: 20, labelFont: "12px system-ui, sans-serif" }),
    font: FONT,
    stroke: () => colour("quiet"),
    grid: { show: !chart.cells, width: 1, stroke: () => colour("grid") },
    ticks: { show: false },
    space: key === "x" ? (names ? widest(names) : isTime(chart.x) ? 70 : 50) : names ? 14 : 26,
    size: key === "x" ? 24 : (_, texts) => Math.max(label ? 62 : 46, widest(texts)),
  };
}

function ends(values) {
  const given = values.filter(known);
  return given.length ? [given.reduce((a, b) => Math.min(a, b)), given.reduce((a, b) => Math.max(a, b))] : [0, 1];
}

function around([low, high], share, least = 0) {
  const reach = share * (Math.max(high - low, least) || Math.abs(high) / 10 || 1);
  return [(low + high) / 2 - reach, (low + high) / 2 + reach];
}

const fixedRange = ({ range, names }) => range ?? (names && [-0.5, names.length - 0.5]);
const xRange = ({ x, curves }) => fixedRange(x) ?? around(ends(curves.flatMap((curve) => curve.x)), 0.52);

/** At least `y.least` wide, so that noise does not look like trouble. */
function yRange({ y, curves, levels }) {
  const values = [
    ...curves.flatMap((curve) => [...curve.y, ...(curve.low ?? [])]),
    ...levels.map(([, level]) => level),
  ];
  return fixedRange(y) ?? around(ends(values), 0.6, y.least);
}

/** What uPlot has no option for: a heat map, levels and marks. All are drawn in CSS pixels from the plot's corner. */
function annotate(plot, { chart, colour }) {
  const { ctx, bbox } = plot;
  const [width, height] = [bbox.width / devicePixelRatio, bbox.height / devicePixelRatio];
  const rule = (ink, x, y, across, down, dash = []) => {
    ctx.strokeStyle = colour(ink);
    ctx.setLineDash(dash);
    ctx.stroke(new Path2D(`M${x} ${y}l${across} ${down}`));
  };
  const write = (ink, text, x, y, textAlign) =>
    Object.assign(ctx, { fillStyle: colour(ink), textAlign }).fillText(text, x, y);
  ctx.save();
  ctx.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, bbox.left, bbox.top);
  Object.assign(ctx, { font: FONT, lineWidth: 1, textBaseline: "middle" });
  if (chart.cells) heatMap(plot, chart, width, height, write);

  let taken = -Infinity; // a label that would collide steps down
  for (const [text, level, solid] of [...chart.levels].sort((a, b) => b[1] - a[1])) {
    const y = plot.valToPos(level, "y");
    if (y < 0 || y > height) continue;
    rule("quiet", 0, y, width, 0, solid ? [] : [3, 3]);
    taken = Math.max(taken + 12, chart.gutter ? y : y < 7 ? y + 7 : y - 7);
    write("quiet", text, width + (chart.gutter ? 4 : -4), taken, chart.gutter ? "left" : "right");
  }

  // Every mark has a line. Labels go first to trips and then to the earlier marks in the list, as far as there is room.
  const marks = chart.marks.map((mark) => ({ ...mark, px: plot.valToPos(mark.x, "x") }));
  const inView = marks.filter(({ px }) => px >= 0 && px <= width).sort((a, b) => b.trip - a.trip);
  for (const { px, trip, chosen } of [...inView].reverse()) {
    rule(trip ? "trip" : chosen ? "ink" : "line", px, 0, 0, height, chosen ? [5, 3] : []);
  }
  const named = [];
  for (const { px, trip, label } of inView) {
    if (!label) continue;
    const needs = ctx.measureText(label).width + 6;
    const [from, to] = px > needs ? [px - needs, px] : [px, px + needs];
    if (named.some(([start, end]) => from < end && start < to)) continue;
    named.push([from, to]);
    write(trip ? "trip" : "quiet", label, from + 3, height - 8, "left");
  }
  ctx.restore();
}

function heatMap(plot, { cells, diverging }, width, height, write) {
  const { ctx } = plot;
  const [least, most] = ends(cells.flat());
  const [low, high] = diverging ? [-Math.max(-least, most), Math.max(-least, most)] : [least, most];
  const paint = (share, ...box) => {
    const [from, to] = (diverging ? DIVERGING : RISING).slice(share < 0.5 ? 0 : 1);
    const part = share < 0.5 ? 2 * share : 2 * share - 1;
    ctx.fillStyle = `rgb(${from.map((start, channel) => start + part * (to[channel] - start))})`;
    ctx.fillRect(...box);
  };
  for (let y = 0; y < height; y++) paint(1 - y / height, width + 10, y, 12, 1);
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    write("quiet", Number((low + share * (high - low)).toPrecision(4)), width + 26, (1 - share) * height, "left");
  }
  const edge = (place, key, limit) => Math.round(Math.min(limit, Math.max(0, plot.valToPos(place - 0.5, key))));
  ctx.fillStyle = "#c9ced3"; // where there is no value
  ctx.fillRect(0, 0, width, height);
  cells.forEach((values, row) =>
    values.forEach((value, column) => {
      const [x, y] = [edge(column, "x", width), edge(row, "y", height)];
      const box = [x, y, edge(column + 1, "x", width) - x, edge(row + 1, "y", height) - y];
      if (known(value)) paint(high > low ? (value - low) / (high - low) : 0.5, ...box);
    }),
  );
}

/** The values under the cursor. */
function tell(plot, chart, tip) {
  const { left, top } = plot.cursor;
  const [x, y] = [plot.posToVal(left, "x"), plot.posToVal(top, "y")];
  const told = left < 0 ? [] : chart.cells ? cellAt(chart, Math.round(x), Math.round(y)) : linesAt(plot, chart, x, y);
  const onLeft = left > plot.over.clientWidth / 2;
  Object.assign(tip, { textContent: told.join("\n"), hidden: told.length < 2 });
  Object.assign(tip.style, { left: onLeft ? "4px" : "", right: onLeft ? "" : "4px" });
}

function cellAt({ x, y, cells }, column, row) {
  const value = cells[row]?.[column];
  return known(value) ? [`${x.label}: ${x.names[column]}`, `${y.label}: ${y.names[row]}`, number(value)] : [];
}

function linesAt(plot, chart, x, y) {
  const perPx = (plot.scales.x.max - plot.scales.x.min) / plot.over.clientWidth;
  const away = (at) => Math.round(Math.abs(at - x) / perPx);
  const marks = chart.marks.filter((mark) => mark.text && away(mark.x) <= NEAR_PX / 3).slice(0, 3);
  const values = chart.readout?.(x, perPx) ?? pointsAt(plot, chart, away, marks[0]?.x ?? x, y);
  return [...values, ...marks.map(({ text }) => text)];
}

/** The nearest point of each curve, unless that is a gap. Of those in one pixel, it is the one nearest the cursor. */
function pointsAt(plot, chart, away, x, y) {
  const points = chart.curves.flatMap((curve, place) => {
    const nearer = (a, b) => away(curve.x[b]) - away(curve.x[a]) || Math.abs(curve.y[b] - y) - Math.abs(curve.y[a] - y);
    const best = curve.x.reduce((best, _, index) => (nearer(best, index) < 0 ? index : best), 0);
    const near = plot.series[place + 1].show && known(curve.y[best]) && away(curve.x[best]) <= NEAR_PX;
    return near ? [{ ...curve, at: curve.x[best], value: curve.y[best] }] : [];
  });
  const at = [...points].sort((a, b) => away(a.at) - away(b.at))[0]?.at ?? x;
  return [
    isTime(chart.x) ? uPlot.fmtDate("{WWW} {D} {MMM} {HH}:{mm}:{ss}")(dateOf(at, chart.x)) : number(at),
    ...points.map(({ name, value, unit = "" }) => `${name} ${chart.y.names?.[value] ?? number(value)} ${unit}`),
  ];
}
