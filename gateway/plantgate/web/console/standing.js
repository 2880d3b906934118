// What the overview says of a loop. To show a new state, add a line to STATES. To count it, filter by it or sort by
// it, add one to _MARKS in web/overview.py as well.

import { clock, label, overdue, setpoints, whoSteers } from "./words.js";

const substituted = (loop) => Object.entries(loop.inputs).filter(([, input]) => input.substitute);
const standsIn = ([name, { substitute }]) => `It stands in for ${name} until ${clock(substitute.until)}.`;
export const awaitsOperator = (loop) => loop.operator_switches && loop.phase === "engaging";
const trouble = (loop) => loop.conditions[0] ?? loop.hold;

/** The kind of badge, its word, and the particulars if the loop is in that state. The most urgent come first. */
const STATES = [
  ["remote", "Left in remote", (loop) => loop.left_in_remote && `${whoSteers(loop)}. Switch it out of remote in the DCS.`],
  ["trip", "Tripped", (loop) => loop.trip?.message],
  ["warning", "No scan", (loop, now) => overdue(loop, now) && "The gateway’s last scan of this loop is old."],
  ["hold", "Switch to remote", (loop) => awaitsOperator(loop) && "The gateway waits for you to do so in the DCS."],
  ["warning", "Riding through", (loop) => loop.riding_through?.message],
  [
    "recommendation",
    "Waiting",
    (loop) => loop.recommendation && `Recommends ${setpoints(loop.recommendation.values, loop)}`,
  ],
  [
    "warning",
    "To resume",
    (loop) => !loop.trip && loop.resume_mode && (trouble(loop)?.message ?? `It was in ${loop.resume_mode}.`),
  ],
  ["warning", "Fallback", (loop) => loop.steering === "fallback" && loop.fallback.cause.message],
  ["warning", "Constraints only", (loop) => loop.steering === "filter" && "The target is not being followed."],
  ["warning", "Substitute", (loop) => substituted(loop).map(standsIn).join(" ")],
  ["warning", "Warning", (loop) => loop.warning],
];

/** Every state that the loop is in, as [kind, word, particulars]. None, if it is normal. */
export function standing(loop, now) {
  const { experiment } = loop;
  return [...troubles(loop, now), ...(experiment ? [["experiment", label(experiment.kind), experiment.message]] : [])];
}

function troubles(loop, now) {
  const states = STATES.map(([kind, word, tell]) => [kind, word, tell(loop, now)]).filter(([, , told]) => told);
  if (states.length || !trouble(loop)) return states;
  return [loop.mode === "off" ? ["warning", "Fault", trouble(loop).message] : ["hold", "Holding", trouble(loop).message]];
}

/** The site's counts that have no badge in the top bar, by their key in the summary. */
export const COUNTED = {
  riding_through: "riding through",
  fallback: "steered by a fallback",
  substitutes: "on a substitute",
};

/** What is missing, if nothing would take the loop back from a gateway that has died. */
export function unguarded(loop) {
  if (loop.handshake === "none") return "No handshake";
  return loop.handshake === "no_watchdog" ? "No watchdog" : "";
}
