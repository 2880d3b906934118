// Why a recommendation is what it is, in plain words.

import { facts, h, table } from "./dom.js";
import { forecast } from "./plots.js";
import { capital, percent, setpoints, short, signed } from "./words.js";

const AT_A_GLANCE = 4;

const lines = (texts) => texts.map((text) => h("div", text));

export function explanation({ observations, proposed, limits, actions, rows, forecasts }, loop) {
  return [
    h("h3", "Why"),
    facts([
      ["The policy saw", seen(observations)],
      ["It asked for", setpoints(proposed, loop)],
      ["Limits", limits.length ? lines(limits.map((limit) => capital(limit.message))) : "None changed it."],
    ]),
    forecasts.length > 0 && [h("h3", "If approved and then held"), forecasts.map(forecast)],
    rows.length > 0 && [h("h3", "Q-table rows behind it"), neighbours(observations, actions, rows)],
  ];
}

/** Of many observations, the errors from target say the most. The rest are a click away. */
function seen(observations) {
  const all = observations.map(({ meaning, value, unit }) => `${meaning}: ${short(value)}\u00a0${unit}`);
  if (all.length <= AT_A_GLANCE) return lines(all);
  const errors = all.filter((text) => text.includes(" minus "));
  const first = (errors.length ? errors : all).slice(0, AT_A_GLANCE);
  const rest = all.filter((text) => !first.includes(text));
  return [lines(first), h("details", h("summary", `and ${rest.length} more`), lines(rest))];
}

function neighbours(observations, actions, rows) {
  const headings = [
    ...observations.map(({ name, unit }) => `${name} (${unit})`),
    ...actions.map((action) => `#${action.output} (${action.unit})`),
    "#Weight",
  ];
  const asked = (value, column) => h("td.number", actions[column].delta ? signed(short(value)) : short(value));
  return table(
    headings,
    rows.map((row) =>
      h(
        "tr",
        row.point.map((label) => h("td", label)),
        row.actions.map(asked),
        h("td.number", percent(row.weight)),
      ),
    ),
  );
}
