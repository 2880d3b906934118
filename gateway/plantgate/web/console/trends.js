// A loop's trends: a chart for each measurement, each output, and the policy's value, under their live readings.

import { loopPath, read } from "./api.js";
import { draw, fill, h } from "./dom.js";
import { drawTrend } from "./plots.js";
import { amount, duration, fixed, label, measurements, short, standingDecision } from "./words.js";

const RELOAD_MS = 30000;
const RETRY_MS = 3000;
const WHEEL_STEP_MS = 120; // browsers refuse an address that changes much more often
const LEGEND = { target: "Target", proposal: "Proposal", challenger: "Challenger", move: "Move" };

const byKey = (lines) => new Map(lines.map((line) => [`${line.kind} ${line.name}`, line]));

export function trendsPanel(first, timeline) {
  let [loop, now, trend, turnedAt] = [first, 0, null, 0];
  let [loading, loadedAt, loadedFor, drawnAt, drawnFor] = [false, 0, "", 0, null];
  const charts = describe(first).map(() => ({ head: h("div.reading"), plot: h("div.plot") }));
  const figures = charts.map(({ head, plot }) => h("figure", head, plot));
  const grid = h(charts.length > 4 ? "div.charts.many" : "div.charts", { onwheel }, figures);
  const failure = h("p.refusal", { hidden: true }, "The trends could not be read. The page keeps trying.");
  const boxes = h("p.quiet.small", { hidden: true });
  const { controls } = timeline;
  const node = h(
    "section.panel.trends.live",
    { "aria-label": "Trends" },
    h("header", h("h2", "Trends"), controls.node),
    controls.past,
    failure,
    grid,
    boxes,
  );

  /** A plain turn of the wheel is left to scroll the page. A pinch on a touchpad comes as Ctrl and the wheel. */
  function onwheel(event) {
    const box = event.target.closest(".u-over")?.getBoundingClientRect();
    const sideways = event.shiftKey
      ? event.deltaX || event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (!box || !(event.ctrlKey || sideways)) return;
    event.preventDefault();
    if (event.timeStamp - turnedAt < WHEEL_STEP_MS) return;
    turnedAt = event.timeStamp;
    const { spanS } = timeline.view;
    const pointed = timeline.end() - (spanS * (box.right - event.clientX)) / box.width;
    if (event.ctrlKey) timeline.zoomTo(spanS * 1.4 ** Math.sign(event.deltaY), pointed);
    else timeline.pan(Math.sign(sideways) / 10);
  }

  const wanted = () => JSON.stringify([timeline.view, timeline.isPast() || [loop.revision, loop.recommendation?.id]]);

  /** One request at a time, however fast the view moves. */
  async function load() {
    const { spanS, until } = timeline.view;
    [loading, loadedAt, loadedFor] = [true, Date.now(), wanted()];
    const reply = await read(
      `${loopPath(loop.name)}/trend?span_s=${spanS}${until ? `&until=${until.toFixed(3)}` : ""}`,
    );
    [loading, failure.hidden] = [false, Boolean(reply)];
    if (reply) {
      const [series, recorded] = [byKey(reply.series), byKey(reply.recorded ?? [])];
      trend = { ...reply, until, scanS: loop.scan_s, series, recorded, wide: Boolean(reply.recorded) };
      boxes.hidden = !trend.wide;
      const lines = recorded.size > 0 && " The lines are from the journal.";
      fill(boxes, `Each box holds the lowest and the highest value in ${duration(trend.step_s)}.`, lines);
      redraw();
    }
    if (loadedFor !== wanted()) load();
  }

  /** Between loads, each frame goes into the last bucket. */
  function extend() {
    const at = Math.floor(Date.parse(loop.at) / 1000 / trend.step_s) * trend.step_s;
    if (at > (trend.until ?? Infinity)) return;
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
    [drawnAt, drawnFor] = [Date.now(), timeline.view];
    describe(loop).forEach((chart, place) => drawTrend(charts[place].plot, chart, trend, timeline));
  }

  function update(latest, time) {
    const missed = time - now > 5; // the page was out of contact
    [loop, now] = [latest, time];
    describe(loop).forEach((chart, place) => {
      figures[place].className = chart.kind;
      figures[place].hidden = chart.hidden;
      draw(charts[place].head, chart, () => reading(chart));
    });
    controls.update();
    const patienceMs = !failure.hidden ? RETRY_MS : timeline.isPast() ? Infinity : RELOAD_MS;
    if (missed) loadedFor = "";
    if (!loading && (wanted() !== loadedFor || Date.now() - loadedAt > patienceMs)) load();
    if (!trend || missed) return; // a line from the last value to this one would cross the gap
    extend();
    const due = !timeline.isPast() && !document.hidden && Date.now() - drawnAt > Math.max(900, trend.step_s * 100);
    if (due || drawnFor !== timeline.view) redraw();
  }

  return { node, update };
}

function liveValue(loop, { kind, name }) {
  if (kind === "input") return loop.inputs[name]?.value;
  if (kind === "readback") return loop.outputs[name]?.value;
  const decision = standingDecision(loop);
  if (!decision) return null;
  if (kind === "move") return decision.at === loop.at && decision.written === "ok" ? decision.values[name] : null;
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
        ...["move", "proposal", "challenger"].map((kind) => [kind, `${kind} ${name}`]),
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
      : [fixed(signal.value, signal), h("small", signal.unit), signal.substitute && h("small.bad", "substitute")];
  return [
    h("h3", title),
    h("b.value", shown),
    h(
      "div.keys",
      !signal && h("span.key", "How good the policy holds this state to be. Lower is worse."),
      Object.entries(legend).map(([style, value]) => h(`span.key.${style}`, LEGEND[style], h("b.value", value))),
    ),
  ];
}
