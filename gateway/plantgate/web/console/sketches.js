// Small drawings that need no chart library: the overview's trend, and a recommendation's forecast.

import { h } from "./dom.js";
import { capital, duration, short } from "./words.js";

const scale = (from, to, start, end) => (value) =>
  (start + ((value - from) / (to - from || 1)) * (end - start)).toFixed(1);

/** A null breaks the line. */
function path(xs, ys, x, y) {
  return ys
    .map((value, i) => (value == null ? "" : `${ys[i - 1] == null ? "M" : "L"}${x(xs[i])} ${y(value)}`))
    .join("");
}

/** Each bucket's low and high as one line, in the order that follows on best from the bucket before. */
export function throughExtremes(times, lows, highs) {
  const [xs, ys] = [[], []];
  times.forEach((time, i) => {
    const falling = ys.at(-1) != null && ys.at(-1) > (lows[i] + highs[i]) / 2;
    const values = lows[i] === highs[i] ? [lows[i]] : falling ? [highs[i], lows[i]] : [lows[i], highs[i]];
    ys.push(...values);
    xs.push(...values.map((_, second) => time + (second * ((times[i + 1] ?? time) - time)) / 2));
  });
  return [xs, ys];
}

/** Five minutes. Just after a start it grows with the data, instead of standing empty. */
export const recentSpanS = (times, now) => Math.min(300, Math.max(60, now + 5 - (times[0] ?? 0)));

export function sparkline(times, measured, target, valid, now) {
  const values = [measured, target ?? []].flat(2).filter((value) => value != null);
  if (!values.length) return null;
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const reach = Math.max(high - low, (valid[1] - valid[0]) / 5) / 2; // so that noise does not look like trouble
  const [x, y] = [
    scale(now - recentSpanS(times, now), now, 0, 140),
    scale((low + high) / 2 - reach, (low + high) / 2 + reach, 29, 3),
  ];
  const line = (kind, extremes) => h(`path.${kind}`, { d: path(...throughExtremes(times, ...extremes), x, y) });
  return h(
    "svg.sketch",
    { viewBox: "0 0 140 32", "aria-hidden": "true" },
    target && line("target", target),
    line("measured", measured),
  );
}

export function forecastSketch({ name, unit, min, max, step_s, expected, lower, upper }) {
  const limits = [min, max].filter((limit) => limit != null);
  const values = [...lower, ...upper, ...limits];
  const steps = expected.map((_, step) => step);
  const [x, y] = [scale(0, steps.length - 1, 2, 268), scale(Math.min(...values), Math.max(...values), 62, 8)];
  const band = `${path(steps, upper, x, y)}${path([...steps].reverse(), [...lower].reverse(), x, y).replace("M", "L")}Z`;
  const label = `${capital(name)} is predicted to go from ${short(expected[0])} to ${short(expected.at(-1))} ${unit}`;
  return h(
    "figure",
    h("figcaption", label),
    h(
      "svg.sketch",
      { viewBox: "0 0 350 80", role: "img", "aria-label": label },
      h("path.band", { d: band }),
      h("path.measured", { d: path(steps, expected, x, y) }),
      limits.map((limit) => [
        h("line.limit", { x1: 2, x2: 268, y1: y(limit), y2: y(limit) }),
        h("text", { x: 273, y: y(limit), dy: 4 }, `${limit === max ? "max" : "min"} ${short(limit)} ${unit}`),
      ]),
      h("text", { x: 2, y: 77 }, "now"),
      h("text", { x: 268, y: 77, "text-anchor": "end" }, `+${duration(step_s * (steps.length - 1))}`),
    ),
  );
}
