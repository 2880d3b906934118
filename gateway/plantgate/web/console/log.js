// The loop's log, from the journal: who did what, and every decision.

import { loopPath, read } from "./api.js";
import { badge, draw, h, segments, table } from "./dom.js";
import { amount, capital, clock, label, measurements, setpoints } from "./words.js";

const ROWS = 15;
const MAX_ROWS = 960;
const EVERY_MS = 3000;

const EVENTS = {
  mode: (event) => `Mode to ${event.subject}`,
  trip: () => badge("trip", "Trip"),
  acknowledge: () => "Trip acknowledged",
  hold: () => "Hold",
  resume: () => "Hold ended",
  engage: () => "DCS granted control",
  hand_back: () => "Handed back",
  recommend: () => "Recommended",
  approve: () => "Approved",
  reject: () => "Rejected",
  expire: () => "Expired",
  withdraw: () => "Withdrawn",
  refuse: (event) => `Refused: ${event.subject}`,
  input: (event) => `Set ${event.subject}`,
  substitute: (event) => `Substitute for ${event.subject}`,
  substitute_end: (event) => `Substitute for ${event.subject} ended`,
  policy: () => "Policy activated",
  challenger: (event) => (event.subject ? "Challenger set" : "Challenger removed"),
  fallback: (event) => (event.subject ? "Fallback took over" : "Policy steers again"),
  warning: (event) => `Warning ${event.subject}`,
  reload: (event) => `Site file reloaded: loop ${event.subject}`,
  start: (event) => (event.who ? "Loop started" : "Gateway started"),
  stop: (event) => (event.who ? "Stop all" : "Stopped by the gateway"),
};
const VERDICTS = {
  hold: "Held",
  shadow: "Shown only",
  stay: "No move needed",
  recommend: "Recommended",
  wait: "Awaiting an answer",
  move: "Moved",
  approved: "Moved, as approved",
  track: "Tracked the DCS",
};
const STEERED = { fallback: "By the fallback", filter: "By the constraints alone" };
const WRITES = {
  refused: "write refused",
  unknown: "result unknown",
  withheld: "not written",
  uncommitted: "sent, but not committed",
  late: "not written: too late",
};

export function logPanel(first) {
  let [loop, kind, limit, readAt, seen] = [first, "events", ROWS, 0, ""];
  const tabs = segments(
    "Log",
    new Map([
      ["events", "Who did what"],
      ["decisions", "Decisions"],
    ]),
    (chosen) => load(chosen, ROWS),
  );
  const list = h("div.scroll", { tabindex: 0 });
  const more = h("button", { hidden: true, onclick: () => load(kind, limit * 4) }, "Show more");
  const node = h(
    "section.panel.log.live",
    { "aria-label": "Log" },
    h("header", h("h2", "Log"), tabs.node),
    list,
    h("footer.pager", more),
  );

  async function load(wanted, rows) {
    [kind, limit, readAt] = [wanted, rows, Date.now()];
    tabs.press(kind);
    const entries = await read(`${loopPath(loop.name)}/${wanted}?limit=${rows}`);
    if (!entries || wanted !== kind || rows !== limit) return;
    more.hidden = entries.length < limit || limit >= MAX_ROWS;
    draw(list, entries, () => (kind === "events" ? events(entries) : decisions(entries, loop)));
  }

  function update(latest) {
    loop = latest;
    const news = JSON.stringify([loop.revision, loop.phase, loop.recommendation?.id]);
    // A long list costs more to read, and is being studied rather than watched.
    if (news !== seen || Date.now() - readAt > (EVERY_MS * limit) / ROWS) load(kind, limit);
    seen = news;
  }

  return { node, update };
}

function events(entries) {
  const row = (event) =>
    h(
      "tr",
      h("td.time", clock(event.at)),
      h("td.what", EVENTS[event.kind]?.(event) ?? capital(event.kind)),
      h("td.what", event.who ? h("b", event.who) : h("span.quiet", "gateway")),
      h("td.text", event.kind === "start" ? event.text.replace(/([0-9a-f]{8})[0-9a-f]{56}/, "$1") : event.text),
    );
  return table(["Time", "What", "Who", "Details"], entries.map(row));
}

function decisions(entries, loop) {
  const [lead] = measurements(loop);
  const row = (made) =>
    h(
      "tr",
      h("td.time", clock(made.at)),
      h("td.what", VERDICTS[made.verdict], made.written in WRITES && h("small.bad", WRITES[made.written])),
      h("td.number", amount(made.inputs[lead.name], lead)),
      h("td.number", setpoints(made.proposed, loop)),
      h("td.number", setpoints(made.values, loop)),
      h(
        "td.text",
        [STEERED[made.steering], made.hold?.message, made.limits.join(", "), made.events.find((event) => event.who)?.who]
          .filter(Boolean)
          .join(" · "),
      ),
    );
  const made = entries.filter((entry) => entry.verdict in VERDICTS);
  return table(
    ["Time", "Result", `#${label(lead.name)}`, "#Proposed", "#After limits", "Limits and notes"],
    made.map(row),
  );
}
