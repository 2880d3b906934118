// Why a recommendation is what it is, in plain words.

import { facts, h, table } from "./dom.js";
import { forecastSketch } from "./sketches.js";
import { capital, percent, setpoints, short, signed } from "./words.js";

export function explanation({ observations, proposed, limits, actions, rows, forecasts }, loop) {
  const lines = (texts) => texts.map((text) => h("div", text));
  return [
    h("h3", "Why"),
    facts([
      ["The policy saw", lines(observations.map((seen) => `${seen.meaning}: ${short(seen.value)}\u00a0${seen.unit}`))],
      ["It asked for", setpoints(proposed, loop)],
      ["Limits", limits.length ? lines(limits.map((limit) => capital(limit.message))) : "None changed it."],
    ]),
    forecasts.length > 0 && [h("h3", "If approved and then held"), forecasts.map(forecastSketch)],
    rows.length > 0 && [h("h3", "Q-table rows behind it"), neighbours(observations, actions, rows)],
  ];
}

function neighbours(observations, actions, rows) {
  const headings = [
    ...observations.map((seen) => `${seen.name} (${seen.unit})`),
    ...actions.map((action) => `#${action.output} (${action.unit})`),
    "#Weight",
  ];
  const asked = (value, column) => h("td.number", actions[column].delta ? signed(short(value)) : short(value));
  return table(
    headings,
    rows.map((row) => h("tr", row.point.map((label) => h("td", label)), row.actions.map(asked), h("td.number", percent(row.weight)))),
  );
}
