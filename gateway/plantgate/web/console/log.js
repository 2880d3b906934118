// The loop's log, from the journal: who did what, and every decision, back from the end of the time on show.

import { call, loopPath } from "./api.js";
import { draw, fill, h, segments, table } from "./dom.js";
import { decisionRows, eventRows } from "./logrows.js";
import { clock } from "./words.js";

const PAGE = 40;
const PAGE_TO_A_MOMENT = 500;
const AFTER_S = 60; // how far past a chosen moment it starts
const EVERY_MS = 3000;
const KINDS = new Map([
  ["events", "Who did what"],
  ["decisions", "Decisions"],
]);

const seconds = (entry) => Date.parse(entry.at) / 1000;

export function logPanel(first, timeline) {
  let [loop, kind, entries, more] = [first, "events", [], false];
  let [shownFor, seen, readAt, reading, failure, paged] = ["", "", 0, null, "", false];
  const tabs = segments("Log", KINDS, (chosen) => {
    kind = chosen;
    update(loop);
  });
  const [rows, ending, state] = [h("div"), h("span.quiet"), h("span.quiet.small")];
  const older = h("button", { hidden: true, onclick: () => shownFor === wanted() && load(entries) }, "Show older");
  const latest = h("button.link", { hidden: true, onclick: showLatest }, "Show the latest");
  const list = h(
    "div.entries",
    { tabindex: 0, role: "group", "aria-label": "Log entries" },
    rows,
    h("footer.pager", ending, older),
  );
  const node = h(
    "section.panel.log.live",
    { "aria-label": "Log" },
    h("header", h("h2", "Log"), state, latest, tabs.node),
    list,
  );

  const end = () => timeline.view.until && Math.min(timeline.view.until, (timeline.view.at ?? Infinity) + AFTER_S);
  const wanted = () => JSON.stringify([kind, end(), timeline.view.at]);
  /** New rows would push away the one that is being read. */
  const inUse = () => paged || list.scrollTop > 0 || rows.contains(document.activeElement);

  function showLatest() {
    shownFor = "";
    if (timeline.view.until) timeline.leapTo(null);
    else update(loop);
  }

  /** Add a page to `kept`. A first page goes on as far back as the chosen moment. The last to be asked for counts. */
  async function load(kept = []) {
    const [asked, until, { at }] = [wanted(), end(), timeline.view];
    const mine = (reading = Symbol());
    readAt = Date.now();
    try {
      let page = await readPage(kept, until, PAGE);
      if (!kept.length && at && page.more && seconds(page.entries.at(-1)) >= at) {
        page = await readPage(page.entries, until, PAGE_TO_A_MOMENT);
      }
      if (reading === mine && asked === wanted()) {
        [entries, more, failure, paged] = [page.entries, page.more, "", kept.length > 0];
        showRows(asked);
      }
    } catch (error) {
      failure = `The log could not be read. ${error.message}`;
      if (asked !== shownFor) [more, shownFor] = [false, ""];
      if (!shownFor) draw(rows, null, () => null);
    }
    if (reading === mine) reading = null;
    update(loop);
  }

  async function readPage(kept, until, size) {
    const query = new URLSearchParams({ limit: size + 1 });
    const last = kept.at(-1);
    if (last) query.set("before", last.id);
    const before = last && kind === "events" ? seconds(last) + 0.002 : until; // events are found by their time
    if (before) query.set("until", before.toFixed(3));
    const found = await call("GET", `${loopPath(loop.name)}/${kind}?${query}`);
    return { entries: [...kept, ...found.slice(0, size)], more: found.length > size };
  }

  function showRows(asked) {
    const { at } = timeline.view;
    const chosen = at && entries.find((entry) => seconds(entry) <= at)?.at;
    draw(rows, [asked, entries], () => {
      const [headings, lines] = (kind === "events" ? eventRows : decisionRows)(entries, loop);
      const row = ([entry, cells]) =>
        h("tr", { "aria-current": entry.at === chosen && "time" }, h("td.time", timeline.link(entry.at)), cells);
      return lines.length > 0 && table(["Time", ...headings], lines.map(row));
    });
    if (asked !== shownFor)
      list.scrollTop = (rows.querySelector("[aria-current]")?.offsetTop ?? 0) - list.clientHeight / 3;
    shownFor = asked;
  }

  function showState() {
    const until = end();
    older.hidden = !more;
    latest.hidden = !until && !inUse();
    fill(ending, failure || (!more && shownFor && "The journal has nothing older."));
    fill(
      state,
      failure ? "Not up to date." : until ? `Up to ${clock(until * 1000)}.` : inUse() && "Paused while you read.",
    );
  }

  function update(current) {
    loop = current;
    tabs.press(kind);
    const news = JSON.stringify([loop.revision, loop.phase, loop.recommendation?.id]);
    const due = (news !== seen && !failure) || Date.now() - readAt > EVERY_MS;
    const moved = wanted() !== shownFor && (due || !failure);
    if (!reading && (moved || (due && !inUse() && !timeline.isPast()))) {
      seen = news;
      load();
    }
    showState();
  }

  return { node, update };
}
