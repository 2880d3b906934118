// The service factor: a panel on each loop's page, and a page for the site that puts the worst loops first.

import { call, loopPath } from "./api.js";
import { facts, fill, h, pointedAt, segments, table } from "./dom.js";
import { loopAddress } from "./row.js";
import { clock, count, duration, percent } from "./words.js";

const SPANS = new Map([
  [1, "24 h"],
  [7, "7 days"],
  [30, "30 days"],
]);
const INTERVENTIONS = { takeover: "Taken over in the DCS", lowered: "Mode lowered", stop_all: "Stop all" };
const READ_EVERY_S = 60;
const LOOPS_SHOWN = 50;

let days = 30;

export function servicePanel(loop) {
  const { spans, body, update } = reading(`${loopPath(loop.name)}/service-factor`, ({ total }) => figures(total));
  const header = h("header", h("h2", "Service factor"), spans);
  return { node: h("section.panel.service", { "aria-label": "Service factor" }, header, body), update };
}

export function servicePage(shell) {
  const { spans, body, update } = reading("/service-factor", ({ total, loops }) => [
    h("section.panel", { "aria-label": "The site" }, figures(total), h("small", "Each time is the sum over all loops.")),
    h("section.panel", { "aria-label": "Loops" }, ranking(Object.entries(loops))),
  ]);
  const back = h("a.back", { href: "#/" }, "Overview");
  const node = h("div.service", h("div.heading", back, h("h1", "Service factor"), h("div.actions", spans)), body);
  const feed = shell.follow("/summary", "Service factor", (frame) => update(null, frame.now));
  return { node, close: () => feed.close() };
}

/** It comes from the journal, so it is read once a minute, and says when. No row moves while it is in use. */
function reading(path, show) {
  const body = h("div.figures", h("p.quiet", "Reading the journal…"));
  const spans = segments("Time counted", SPANS, load);
  let readAt = -Infinity;

  async function load(asked) {
    spans.press((days = asked));
    const content = await call("GET", `${path}?days=${asked}`).then(
      (reply) => [show(reply), h("small", `Counted up to ${clock(reply.until)}.`)],
      (error) => h("p.refusal", `No service factor. ${error.message}`),
    );
    if (asked === days) fill(body, content);
  }

  function update(_, now) {
    if (now - readAt < READ_EVERY_S || pointedAt(body) || body.contains(document.activeElement)) return;
    readAt = now;
    load(days);
  }

  return { spans: spans.node, body, update };
}

function figures(own) {
  if (own.service_factor == null) return h("p.quiet", "None yet. It counts from when the gateway first has a loop, but not while that is off.");
  const loss = ({ text, seconds }) =>
    h("tr", h("td", text), h("td.number", duration(seconds)), h("td.number", percent(seconds / own.possible_s)));
  const leftOut = ({ text, seconds }) => h("tr", h("td", text), h("td.number", duration(seconds)));
  return h(
    "div.halves",
    h(
      "div",
      h("p", h("b.factor", percent(own.service_factor)), ` in control, of a possible ${duration(own.possible_s).replace(" ", "\u00a0")}`),
      facts([
        ["Of all time", percent(own.share_of_all_time)],
        ["Outputs free to move", percent(own.free_share)],
        ["Fallback steering", percent(own.fallback_share)],
        ["In advisory", percent(own.advisory_share)],
        ...Object.entries(INTERVENTIONS).map(([kind, words]) => [words, count(own.interventions[kind] ?? 0, "time")]),
      ]),
    ),
    h(
      "div",
      own.lost.length ? table(["Why time was lost", "#Time", "#Share"], own.lost.map(loss)) : h("p.quiet", "No possible time was lost."),
      own.left_out.length > 0 && table(["Not counted as possible", "#Time"], own.left_out.map(leftOut)),
    ),
  );
}

function ranking(loops) {
  const ranked = loops.toSorted(([, one], [, other]) => (one.service_factor ?? 2) - (other.service_factor ?? 2));
  const row = ([name, own]) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("a", { href: loopAddress(name) }, name)),
      h("td.number", percent(own.service_factor)),
      h("td", own.lost[0]?.text ?? "–"),
    );
  const rows = (most) => table(["Loop, worst first", "#In control", "Largest loss"], ranked.slice(0, most).map(row));
  const all = h("button.link", { onclick: () => fill(node, rows()) }, `Show all ${count(loops.length, "loop")}`);
  const node = h("div", rows(LOOPS_SHOWN), loops.length > LOOPS_SHOWN && all);
  return node;
}
