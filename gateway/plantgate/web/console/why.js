// Why a recommendation is what it is, in plain words.

import { facts, h, table } from "./dom.js";
import { forecast } from "./plots.js";
import { capital, label, percent, setpoints, short, signed } from "./words.js";

const AT_A_GLANCE = 4;

const lines = (texts) => texts.map((text) => h("div", text));

export function explanation({ observations, proposed, limits, actions, rows, forecasts }, loop) {
  const limited = limits.length ? lines(limits.map((limit) => capital(limit.message))) : "None changed it.";
  const reasons = [seen(observations), setpoints(proposed, loop), limited];
  return arrange(loop, reasons, forecasts.map(forecast), rows.length > 0 && neighbours(observations, actions, rows));
}

/** About as large as the explanation will be. */
export function roomForExplanation(loop) {
  const constrained = Object.entries(loop.inputs).filter(([, { min, max }]) => min != null || max != null);
  const frames = constrained.map(([name]) => h("figure", h("figcaption", label(name)), h("div.forecast")));
  return arrange(loop, ["–", "–", "–"], frames, loop.policy.kind === "qtable" && h("p.quiet", "None yet."));
}

function arrange(loop, [saw, asked, limits], forecasts, rows) {
  const reasons = facts([
    ["The policy saw", saw],
    [loop.recommendation?.step_test ? "The test asked for" : "It asked for", asked],
    ["Limits", limits],
  ]);
  reasons.style.setProperty("--outputs", Object.keys(loop.outputs).length);
  return [
    h("h3", "Why"),
    reasons,
    forecasts.length > 0 && [h("h3", "Forecast, if approved and then held"), h("div.forecasts", forecasts)],
    rows && h("details.rows", h("summary", "Q-table rows behind it"), h("div.scroll", rows)),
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
        row.point.map((text) => h("td", text)),
        row.actions.map(asked),
        h("td.number", percent(row.weight)),
      ),
    ),
  );
}
