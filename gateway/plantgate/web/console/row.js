// One loop's row in the overview.

import { badge, draw, fill, h } from "./dom.js";
import { drawSparkline } from "./plots.js";
import { standing, unguarded } from "./standing.js";
import { MODES, amount, controller, measurements, overdue, settingsOf, short, standingDecision } from "./words.js";

/** Each column's classes, and its heading. */
const COLUMNS = {
  name: "Loop",
  state: "State",
  moded: "Mode",
  controlled: "Control",
  "measured.number.value": "Measured",
  "aim.number.value": "Target",
  "setpoint.number.value": "Setpoint",
  recent: "Last 5 min",
  "rating.number": "Policy value",
};

export const loopAddress = (name) => `#/loops/${encodeURIComponent(name)}`;

export function headings() {
  const heading = ([classes, text]) => h(`th.${classes.replace(".value", "")}`, { scope: "col" }, text);
  return h("tr", Object.entries(COLUMNS).map(heading));
}

/** `tick` is the loop's checkbox, for those who may command it. */
export function makeRow(first, tick) {
  const cells = Object.keys(COLUMNS)
    .slice(1)
    .map((classes) => h(`td.${classes}`));
  const [state, mode, control, measured, target, setpoint, recent, rating] = cells;
  const link = h("a", { href: loopAddress(first.name) }, first.name);
  const name = h("th.name", { scope: "row" }, h("div", tick, h("div", link, h("small", first.plant))));
  const trend = recent.appendChild(h("div.sparkline"));
  const node = h("tr", { onclick: open }, name, cells);
  const [lead] = measurements(first);

  /** The whole row works as its link does. */
  function open(event) {
    if (event.target.closest("a, label") || String(getSelection())) return;
    if (event.ctrlKey || event.metaKey || event.shiftKey) window.open(link.href, "_blank", "noopener");
    else link.click();
  }

  function update(loop, now) {
    const [[output, working]] = Object.entries(loop.outputs);
    const states = standing(loop, now);
    const particulars = states.map(([, , told]) => told).join(" ");
    node.className = `${states[0]?.[0] ?? ""} ${overdue(loop, now) ? "old" : ""}`;
    draw(state, states, () => [
      h("div", states.length ? states.map(([kind, word]) => badge(kind, word)) : h("span.quiet", "Normal")),
      h("small", { title: particulars }, particulars),
    ]);
    draw(mode, [loop.mode, loop.resume_mode], () => [
      h(`span.mode.${loop.mode}`, MODES.get(loop.mode)),
      loop.resume_mode && h("small", `was ${loop.resume_mode}`),
    ]);
    draw(control, [controller(loop), unguarded(loop), loop.permit], () => [
      controller(loop),
      unguarded(loop) && h("small.bad", unguarded(loop)),
      loop.permit === false && h("small", "Permit off"),
    ]);
    for (const [cell, signal, label] of [
      [measured, loop.inputs[lead.name], lead.name],
      [target, loop.inputs[lead.target?.name], lead.target?.name],
      [setpoint, working, output],
    ]) {
      draw(cell, signal ?? null, () => (signal ? reading(signal, label) : "–"));
    }
    fill(rating, short(standingDecision(loop)?.value));
  }

  const spark = (recent, now) => drawSparkline(trend, lead, recent, now);
  return { node, update, spark, settings: settingsOf(first) };
}

function reading(signal, label) {
  if (signal.value == null) {
    return [h("span.bad", signal.status.startsWith("Bad") ? "Bad" : signal.status), h("small", label)];
  }
  const value = amount(signal.value, signal).replace("\u00a0", " "); // on a phone the unit may need a line of its own
  return [value, signal.substitute ? h("small.bad", "substitute") : h("small", label)];
}
