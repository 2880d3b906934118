// What the console's charts show: a loop's trends, the overview's small one, and a recommendation's forecast.

import { drawChart } from "./chart.js";
import { h } from "./dom.js";
import { MODES, capital, short } from "./words.js";

const LOOKS = {
  measured: { style: "held", colour: "ink" },
  target: { style: "held", colour: "pen", dash: [7, 4] },
  proposal: { style: "held", colour: "pen", dash: [2, 3] },
  challenger: { style: "held", colour: "rival", dash: [9, 3, 2, 3] },
  move: { style: "rings", colour: "ink" },
};
const MARKS = { reload: "Reload", trip: "▲ Trip", start: "Start", policy: "Policy" };

/** Each bucket's low and high as one curve, in the order that follows on best from the bucket before. */
function curve(look, times, { kind, name, unit, low, high }) {
  const [x, y] = [[], []];
  times.forEach((time, i) => {
    const falling = y.at(-1) != null && y.at(-1) > (low[i] + high[i]) / 2;
    const values = low[i] === high[i] ? [low[i]] : falling ? [high[i], low[i]] : [low[i], high[i]];
    y.push(...values);
    x.push(...values.map((_, second) => time + (second * ((times[i + 1] ?? time) - time)) / 2));
  });
  const own = look === "measured" && { name, ...(kind === "input" && { style: "line" }) };
  return { name: look, unit, x, y, ...LOOKS[look], ...own };
}

/** Just after a start, five minutes grow with the data instead of standing empty. */
function timeAxis(times, now, spanS = 300) {
  const shownS = spanS > 300 ? spanS : Math.min(300, Math.max(60, now + 5 - (times[0] ?? 0)));
  return { time: true, range: [now - shownS, now] };
}

export function drawTrend(node, { kind, lines, limits, least }, { times, series, marks, spanS }, now) {
  const curves = lines.filter(([, key]) => series.has(key)).map(([look, key]) => curve(look, times, series.get(key)));
  const mark = (event) => ({
    x: Date.parse(event.at) / 1000,
    trip: event.kind === "trip",
    label: kind === "input" && (MARKS[event.kind] ?? MODES.get(event.subject)),
    text: [MARKS[event.kind] ?? MODES.get(event.subject), event.who, event.text]
      .filter(Boolean)
      .join(": ")
      .slice(0, 120),
  });
  const chart = {
    x: timeAxis(times, now, spanS),
    y: { least },
    curves: curves.reverse(),
    levels: limits.map(([label, level]) => [`${label} ${short(level)}`, level, label === "Trip"]),
    marks: marks.map(mark),
    gutter: 62,
  };
  drawChart(node, chart, "trends");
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
    levels: limits.map(([label, level]) => [`${label} ${short(level)} ${unit}`, level]),
    gutter: 80,
  };
  const caption = `${capital(name)} is predicted to go from ${short(expected[0])} to ${short(expected.at(-1))} ${unit}`;
  return h("figure", h("figcaption", caption), drawChart(h("div.forecast"), chart));
}
