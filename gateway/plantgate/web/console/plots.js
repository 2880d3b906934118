// What the console's charts show: a loop's trends, the overview's small one, and a recommendation's forecast.

import { drawChart } from "./chart.js";
import { h } from "./dom.js";
import { MODES, clock, label, short } from "./words.js";

const LOOKS = {
  measured: { style: "held", colour: "ink" },
  target: { style: "held", colour: "pen", dash: [7, 4] },
  proposal: { style: "held", colour: "pen", dash: [2, 3] },
  challenger: { style: "held", colour: "rival", width: 3, alpha: 0.7 },
  move: { style: "rings", colour: "ink" },
};
const MARKS = {
  reload: "Reload",
  trip: "▲ Trip",
  start: "Start",
  policy: "Policy",
  fallback: "Fallback",
};
const TURNS = { policy: "Policy", rival: "Rival", dcs: "DCS" };
const NEAR_PX = 10;

/** Each bucket's low and high as one curve, in the order that follows on best from the bucket before. */
function curve(look, times, { kind, name, unit, low, high }) {
  const [x, y] = [[], []];
  times.forEach((time, i) => {
    const falling = y.at(-1) != null && y.at(-1) > (low[i] + high[i]) / 2;
    const values = low[i] === high[i] ? [low[i]] : falling ? [high[i], low[i]] : [low[i], high[i]];
    y.push(...values);
    x.push(...values.map((_, second) => time + (second * ((times[i + 1] ?? time) - time)) / 2));
  });
  return styled(look, { kind, name, unit }, x, y);
}

/** A measurement moves between its readings. A setpoint, a stage or a target stands still until the next. */
function styled(look, { kind, name, unit }, x, y) {
  const own = look === "measured" && { name, ...(kind === "input" && { style: "line" }) };
  return { name: look, unit, x, y, ...LOOKS[look], ...own };
}

/** Wide buckets are boxes, since a line would claim to know when each extreme came. The journal's values give the line. */
function curvesOf(look, key, { times, step_s, series, recorded, wide }) {
  const [buckets, exact] = [series.get(key), recorded.get(key)];
  if (!buckets) return [];
  if (!wide) return [curve(look, times, buckets)];
  const boxes = { ...styled(look, buckets, times, buckets.high), low: buckets.low, across: times.map(() => step_s) };
  return [
    exact && styled(look, exact, exact.times, exact.values),
    (look === "measured" || !recorded.size) && {
      ...boxes,
      style: "boxes",
      width: 0,
      alpha: look === "measured" ? 0.2 : 0.3,
    },
  ].filter(Boolean);
}

/** Just after a start, five minutes grow with the data instead of standing empty. */
function timeAxis(times, now) {
  const shownS = Math.min(300, Math.max(60, now + 5 - (times[0] ?? 0)));
  return { time: true, range: [now - shownS, now] };
}

export function drawTrend(node, chart, trend, timeline) {
  const { kind, lines, limits, least } = chart;
  const { spanS, until, at } = timeline.view;
  function mark(event) {
    const steers = { period: TURNS[event.subject], fallback: !event.subject && "Policy" }[event.kind];
    const title = steers || (MARKS[event.kind] ?? MODES.get(event.subject));
    const told = [title, event.who, event.kind !== "start" && event.text];
    return {
      x: Date.parse(event.at) / 1000,
      trip: event.kind === "trip",
      label: kind === "input" && title,
      text: kind === "input" && `${clock(event.at)} ${told.filter(Boolean).join(": ")}`.slice(0, 130),
    };
  }
  const drawing = {
    x:
      until || spanS !== 300
        ? { time: true, range: [timeline.end() - spanS, timeline.end()] }
        : timeAxis(trend.times, timeline.now),
    y: { least },
    curves: lines.flatMap(([look, key]) => curvesOf(look, key, trend)).reverse(),
    levels: limits.map(([text, level]) => [`${text} ${short(level)}`, level, text === "Trip"]),
    marks: [...trend.marks.map(mark), ...(at ? [{ x: at, trip: false, chosen: true }] : [])],
    gutter: 62,
    readout: (x, perPx) => [...recordAt(chart, trend, x, NEAR_PX * perPx), ...bucketsAt(chart, trend, x, perPx)],
    select: (from, to) => timeline.select(from, to),
  };
  drawChart(node, drawing, "trends");
}

const valueLine = (chart, look, text, unit) => `${look === "measured" ? chart.title : label(look)} ${text} ${unit}`;

/** A bucket knows its extremes and not their times, so it is told as a range over a stretch of time. */
function bucketsAt(chart, { times, step_s, series, scanS }, x, perPx) {
  const reach = Math.max(perPx, scanS > step_s ? scanS : 0) / 2;
  const places = [...times.keys()].filter((i) => times[i] <= x + reach && x - reach < times[i] + step_s);
  const [from, to] = places.length ? [times[places[0]], times[places.at(-1)] + step_s] : [x, x];
  const ranges = chart.lines.map(([look, key]) => {
    const { low = [], high = [], unit } = series.get(key) ?? {};
    const values = places.flatMap((i) => [low[i], high[i]]).filter((value) => value != null);
    if (!values.length) return look === "measured" && `${chart.title}: no good value`;
    return valueLine(
      chart,
      look,
      [...new Set([Math.min(...values), Math.max(...values)].map(short))].join(" to "),
      unit,
    );
  });
  const when = to - from > 1 ? `Between ${clock(from * 1000)} and ${clock(to * 1000)}` : clock(from * 1000);
  return [when, ...ranges.filter(Boolean)];
}

/** The journal's record that is nearest to `x`, if any is near. */
function recordAt(chart, { recorded }, x, reach) {
  const near = (recorded.get(chart.lines[0][1])?.times ?? []).filter((time) => Math.abs(time - x) <= reach);
  const [at] = near.sort((a, b) => Math.abs(a - x) - Math.abs(b - x));
  const values = chart.lines.flatMap(([look, key]) => {
    const line = recorded.get(key);
    const value = line?.values[line.times.indexOf(at)];
    return value == null ? [] : [valueLine(chart, look, short(value), line.unit)];
  });
  return values.length ? [`Recorded at ${clock(at * 1000)}`, ...values] : [];
}

export function drawSparkline(node, { name, target, valid }, { times, inputs }, now) {
  const of = (look, name) =>
    inputs[name] ? [curve(look, times, { kind: "input", name, low: inputs[name][0], high: inputs[name][1] })] : [];
  const curves = [...of("target", target?.name), ...of("measured", name)];
  drawChart(node, { x: timeAxis(times, now), y: { least: (valid[1] - valid[0]) / 5 }, curves, bare: true });
}

export function forecast({ name, unit, min, max, step_s, expected, lower, upper }) {
  const x = expected.map((_, step) => step * step_s);
  const band = { x: [...x, ...[...x].reverse()], y: [...upper, ...[...lower].reverse()] };
  const limits = Object.entries({ min, max }).filter(([, level]) => level != null);
  const chart = {
    x: { range: [0, x.at(-1)], suffix: " s" },
    y: {},
    curves: [
      { name: "margin", unit, ...band, style: "band", colour: "pen" },
      { name, unit, x, y: expected, style: "line", colour: "ink" },
    ],
    levels: limits.map(([side, level]) => [`${side} ${short(level)} ${unit}`, level]),
    gutter: 0,
  };
  const caption = `${label(name)} → ${short(expected.at(-1))} ${unit}`;
  return h("figure", h("figcaption", caption), drawChart(h("div.forecast"), chart));
}
