// The rows of a loop's log, in an operator's words. A heading says what happened, and never only what was meant to.

import { badge, h } from "./dom.js";
import { amount, label, limitName, measurements, setpoints } from "./words.js";

const TURNS = { policy: "The active policy’s turn", rival: "The rival policy’s turn", dcs: "The DCS’s turn" };
const COMMANDS = {
  mode: "Change of mode",
  acknowledge: "Acknowledgement",
  approve: "Approval",
  reject: "Rejection",
  experiment: "Trial or step test",
  experiment_end: "End of trial or step test",
};

/** By kind of event. A kind that is not here is headed by its own name. */
const EVENTS = {
  mode: (event) => `Mode to ${event.subject}`,
  trip: () => badge("trip", "Trip"),
  acknowledge: () => "Trip acknowledged",
  hold: () => "Hold",
  resume: () => "Hold ended",
  engage: () => "Gateway took control",
  hand_back: () => "Gateway let go",
  recommend: () => "Recommended",
  approve: () => "Approved",
  reject: () => "Rejected",
  expire: () => "Expired",
  withdraw: () => "Withdrawn",
  refuse: (event) => `${COMMANDS[event.subject] ?? label(event.subject)} refused`,
  input: (event) => `Set ${event.subject}`,
  substitute: (event) => `Substitute for ${event.subject}`,
  substitute_end: (event) => `Substitute for ${event.subject} ended`,
  policy: (event) => (event.text.startsWith("Rolled back to ") ? "Policy rolled back" : "Policy activated"),
  challenger: (event) => (event.subject ? "Challenger set" : "Challenger removed"),
  fallback: (event) => (event.subject ? "Fallback took over" : "Policy steers again"),
  warning: (event) => `Warning ${event.subject}`,
  reload: (event) => `Site file reloaded: loop ${event.subject}`,
  start: (event) => (event.who ? "Loop started" : "Gateway started"),
  stop: (event) => (event.who ? "Stop all" : "Stopped by the gateway"),
  permissive: (event) => (event.subject ? "Permissive not met" : "Permissives met"),
  experiment: (event) => `${label(event.subject)} started`,
  period: (event) => TURNS[event.subject] ?? "Next period",
  experiment_end: (event) => (event.subject === "finished" ? "Test finished" : "Test ended early"),
};
const VERDICTS = {
  hold: "Held",
  shadow: "Shown only",
  stay: "No move needed",
  recommend: "Recommended",
  wait: "Waiting",
  move: "Moved",
  approved: "Moved, as approved",
  track: "Tracked the DCS",
};
const FAILED_WRITES = {
  refused: "Write refused",
  unknown: "Write unanswered",
  withheld: "Not written",
  uncommitted: "Sent, but not committed",
  late: "Not written: too late",
};
const STEERED = { fallback: "By the fallback", filter: "By the constraints alone", test: "By the step test" };

export const heading = (event) => EVENTS[event.kind]?.(event) ?? label(event.kind);

/** These two give the headings after the time's, and each entry with its cells. Entries come newest first. */
export function eventRows(events) {
  const cells = (event) => [
    h("td.what", heading(event)),
    h("td.who-did", event.who ? h("b", event.who) : h("span.quiet", "gateway")),
    h("td.text", event.kind === "start" ? event.text.replace(/([0-9a-f]{8})[0-9a-f]{56}/, "$1") : event.text),
  ];
  return [["What", "Who", "Details"], withoutEchoes(events).map((event) => [event, cells(event)])];
}

/** A trip is also a hold, which may end merely because the gateway has let go. That must not read as an all-clear. */
function withoutEchoes(events) {
  const trips = new Set(events.filter(({ kind }) => kind === "trip").map(({ at }) => at));
  const holds = events.filter(({ kind }) => kind === "hold" || kind === "resume");
  const echoes = holds.flatMap((hold, place) =>
    hold.kind === "hold" && trips.has(hold.at) ? [hold, holds[place - 1]?.kind === "resume" && holds[place - 1]] : [],
  );
  return events.filter((event) => !echoes.includes(event));
}

export function decisionRows(decisions, loop) {
  const [lead] = measurements(loop);
  const challenged = decisions.some((made) => made.challenger_proposed);
  const columns = [
    [label(lead.name), (made) => amount(made.inputs[lead.name], lead)],
    ["Proposed", (made) => setpoints(made.proposed, loop)],
    ["After limits", (made) => setpoints(made.values, loop)],
    ...(challenged ? [["Challenger", (made) => setpoints(made.challenger_proposed, loop)]] : []),
  ];
  const cells = (made) => [
    h("td.what", result(made)),
    columns.map(([title, text]) => h("td.number", { "data-title": title }, text(made).replaceAll(", ", "\n"))),
    h("td.text", notes(made).join(" · ")),
  ];
  return [
    ["Result", ...columns.map(([title]) => `#${title}`), "Limits and notes"],
    decisions.map((made) => [made, cells(made)]),
  ];
}

function result({ verdict, written, events, mode, limits }) {
  const trip = events.find(({ kind }) => kind === "trip");
  if (trip) return heading(trip);
  if (written in FAILED_WRITES) return h("span.bad", FAILED_WRITES[written]);
  if (verdict === "stay" && limits.length) return "No move allowed";
  if (verdict === "hold" && mode === "off") return "Off";
  return VERDICTS[verdict] ?? (events.length ? heading(events[0]) : "No decision");
}

function notes(made) {
  const substituted = Object.keys(made.inputs).filter((name) => made.inputs[name] == null && made.seen[name] != null);
  return [
    made.trial_arm === "rival" ? "By the rival policy" : STEERED[made.steering],
    made.events.find(({ kind }) => kind === "trip")?.text ?? made.hold?.message,
    made.written in FAILED_WRITES && made.write_detail,
    ...made.limits.map(limitName),
    ...substituted.map((name) => `Substitute for ${name}`),
    made.events.find((event) => event.who)?.who,
  ].filter(Boolean);
}
