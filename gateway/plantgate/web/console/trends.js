// A loop's trends: a chart for each measurement, each output, and the policy's value, under their live readings.

import { loopPath, read } from "./api.js";
import { draw, h, segments } from "./dom.js";
import { drawTrend } from "./plots.js";
import { amount, fixed, label, measurements, short, standingDecision } from "./words.js";

const SPANS = new Map([
  [300, "5 min"],
  [900, "15 min"],
  [3600, "1 h"],
  [28800, "8 h"],
  [86400, "24 h"],
  [604800, "7 days"],
]);
const RELOAD_MS = 30000;
const LEGEND = { target: "Target", proposal: "Proposal", challenger: "Challenger", move: "Move" };

export function trendsPanel(first) {
  let [loop, now, spanS, trend] = [first, 0, 300, null];
  let [loadedAt, loadedFor, drawnAt] = [0, "", 0];
  const spans = segments("Span", SPANS, load);
  const charts = describe(first).map(() => ({ head: h("div.reading"), plot: h("div.plot") }));
  const figures = charts.map(({ head, plot }) => h("figure", head, plot));
  const grid = h(charts.length > 4 ? "div.charts.many" : "div.charts", figures);
  const node = h(
    "section.panel.trends.live",
    { "aria-label": "Trends" },
    h("header", h("h2", "Trends"), spans.node),
    grid,
  );

  async function load(asked = spanS) {
    spanS = asked;
    spans.press(asked);
    loadedAt = Date.now();
    const reply = await read(`${loopPath(loop.name)}/trend?span_s=${asked}`);
    if (!reply || asked !== spanS) return;
    trend = {
      ...reply,
      spanS,
      series: new Map(reply.series.map((series) => [`${series.kind} ${series.name}`, series])),
    };
    redraw();
  }

  /** Between loads, each frame goes into the last bucket. */
  function extend() {
    const at = Math.floor(Date.parse(loop.at) / 1000 / trend.step_s) * trend.step_s;
    const fresh = at > (trend.times.at(-1) ?? 0);
    if (fresh) trend.times.push(at);
    for (const series of trend.series.values()) {
      if (fresh) [series.low, series.high].forEach((line) => line.push(null));
      const [value, last] = [liveValue(loop, series), series.low.length - 1];
      if (value == null) continue;
      series.low[last] = Math.min(series.low[last] ?? value, value);
      series.high[last] = Math.max(series.high[last] ?? value, value);
    }
  }

  function redraw() {
    drawnAt = Date.now();
    describe(loop).forEach((chart, place) => drawTrend(charts[place].plot, chart, trend, now));
  }

  function update(latest, time) {
    const missed = time - now > 5; // the page was out of contact
    [loop, now] = [latest, time];
    describe(loop).forEach((chart, place) => {
      figures[place].className = chart.kind;
      figures[place].hidden = chart.hidden;
      draw(charts[place].head, chart, () => reading(chart));
    });
    const news = JSON.stringify([loop.revision, loop.recommendation?.id]);
    if (missed || news !== loadedFor || Date.now() - loadedAt > RELOAD_MS) load();
    loadedFor = news;
    if (!trend) return;
    extend();
    if (!document.hidden && Date.now() - drawnAt > Math.max(900, trend.step_s * 100)) redraw();
  }

  return { node, update };
}

function liveValue(loop, { kind, name }) {
  if (kind === "input") return loop.inputs[name]?.value;
  if (kind === "readback") return loop.outputs[name]?.value;
  const decision = standingDecision(loop);
  if (!decision) return null;
  if (kind === "move") return decision.at === loop.at && decision.verdict === "move" ? decision.values[name] : null;
  return kind === "value" ? decision.value : (kind === "proposal" ? decision : loop.challenger)?.proposed?.[name];
}

/** What each chart shows. `lines` pairs a style with a series, and `limits` a label with a level. */
function describe(loop) {
  const levels = (pairs) => pairs.filter(([, level]) => level != null);
  const inputs = measurements(loop).map((input) => ({
    kind: "input",
    title: label(input.name),
    signal: input,
    lines: [["measured", `input ${input.name}`], ...(input.target ? [["target", `input ${input.target.name}`]] : [])],
    legend: input.target ? { target: amount(input.target.value, input.target) } : {},
    limits: levels([
      ["Trip", input.trip_above],
      ["Trip", input.trip_below],
      ["Max", input.max],
      ["Min", input.min],
    ]),
    least: (input.valid[1] - input.valid[0]) / 10,
  }));
  const outputs = Object.entries(loop.outputs).map(([name, output]) => {
    const proposal = (kind) => amount(liveValue(loop, { kind, name }), output);
    return {
      kind: "output",
      title: `${label(name)} setpoint`,
      signal: output,
      lines: [
        ["measured", `readback ${name}`],
        ...["proposal", "challenger", "move"].map((kind) => [kind, `${kind} ${name}`]),
      ],
      legend: {
        proposal: proposal("proposal"),
        ...(loop.challenger && { challenger: proposal("challenger") }),
        move: "",
      },
      limits: [
        ["Min", Math.max(output.range[0], output.low_limit ?? -Infinity)],
        ["Max", Math.min(output.range[1], output.high_limit ?? Infinity)],
      ],
    };
  });
  const value = {
    kind: "worth",
    title: "Policy value",
    text: short(liveValue(loop, { kind: "value" })),
    hidden: loop.decision?.value == null && loop.policy.kind !== "qtable",
    lines: [["measured", "value value"]],
    legend: {},
    limits: [],
    least: Math.abs(liveValue(loop, { kind: "value" }) ?? 0) / 10,
  };
  return [...inputs, ...outputs, value];
}

function reading({ title, signal, text, legend }) {
  const shown = !signal
    ? text
    : signal.value == null
      ? h("span.bad", signal.status)
      : [fixed(signal.value, signal), h("small", signal.unit)];
  return [
    h("h3", title),
    h("b.value", shown),
    !signal && h("span.key", "How good the policy holds this state to be. Lower is worse."),
    Object.entries(legend).map(([style, value]) => h(`span.key.${style}`, LEGEND[style], h("b.value", value))),
  ];
}
