// Every loop. The gateway filters and sorts their names, and sends the values of one page, so that a thousand loops
// cost little more than twenty-five.

import { may, read } from "./api.js";
import { arrange, badge, draw, fill, h, pointedAt, segments } from "./dom.js";
import { siteNotices } from "./notices.js";
import { lastReload, reloadControl } from "./reload.js";
import { headings, makeRow } from "./row.js";
import { selectionBar } from "./selection.js";
import { COUNTED } from "./standing.js";
import { MODES, count, settingsOf } from "./words.js";

const FILTERS = new Map([
  ["all", "All"],
  ["attention", "Needs attention"],
  ["trips", "Trips"],
  ["interrupted", "To resume"],
  ["recommendations", "Waiting"],
  ...[...MODES].reverse(),
]);
const SORTS = new Map([
  ["urgency", "Urgency"],
  ["name", "Name"],
  ["value", "Policy value"],
]);
const SPARKS_EVERY_MS = 5000;

// These outlive the page, so that a look at one loop does not lose one's place.
const query = { search: "", show: "all", sort: "urgency" };
let [order, page] = [[], 0];

export function overviewPage(shell) {
  const search = h("input.search", {
    type: "search",
    placeholder: "Loop or plant   /",
    "aria-label": "Search",
    maxlength: 100,
    oninput: () => ask({ search: search.value }),
  });
  const filter = segments("Show", FILTERS, (show) => ask({ show }));
  const sort = segments("Sort by", SORTS, (sort) => ask({ sort }));
  const [totals, range] = [h("p.totals"), h("span.quiet")];
  const reload = may("engineer") ? reloadControl() : {};
  const selection = selectionBar(shell);
  const notices = siteNotices(shell, selection);
  const body = h("tbody");
  const nothing = h("p.empty", { hidden: true }, "No loop matches.");
  const again = h("button.link", { onclick: () => ask({}) }, "Sort again");
  const [back, forth] = [turn("Previous", -1), turn("Next", 1)];
  const list = h(
    "section.panel.live",
    { "aria-label": "Loops" },
    h("div.scroll", h("table", h("thead", headings()), body)),
    nothing,
    h("footer.pager", again, range, back, forth),
  );
  const links = [h("a", { href: "#/queue" }, "Queue"), h("a", { href: "#/service" }, "Service factor")];
  const node = h(
    "div.overview",
    h("div.heading", h("h1", "Overview"), totals, h("div.actions", links, reload.button)),
    reload.outcome,
    notices.node,
    h("div.tools", search, filter.node, h("div.sort", h("span.quiet", "Sort by"), sort.node)),
    selection.node,
    list,
  );

  let rows = new Map();
  let [feed, followed, latest, sparksAt] = [null, [], null, 0];

  function turn(label, step) {
    const onclick = () => {
      page += step;
      show(latest);
    };
    return h("button", { onclick, disabled: true }, label);
  }

  function ask(change) {
    Object.assign(query, change);
    [order, page] = [[], 0];
    follow([]);
  }

  /** With no names, the gateway sends its own first page. */
  function follow(names) {
    history.replaceState(null, "", `#/?${new URLSearchParams(query)}`);
    filter.press(query.show);
    sort.press(query.sort);
    feed?.close();
    followed = names;
    const path = `/overview?${new URLSearchParams([...Object.entries(query), ...names.map((name) => ["loop", name])])}`;
    feed = shell.follow(path, "Overview", (frame) => {
      const removed = followed.filter((name) => !frame.loops.some((loop) => loop.name === name));
      order = order.filter((name) => !removed.includes(name));
      show((latest = frame));
    });
  }

  /** While someone is working through the list, no row changes its place, and newcomers go to the end. */
  function show(frame) {
    const { names, page_size } = frame;
    const held = page > 0 || query.sort === "value" || pointedAt(list) || selection.any();
    order = held ? [...new Set([...order, ...names])] : names;
    page = Math.max(0, Math.min(page, Math.ceil(order.length / page_size) - 1));
    const first = page * page_size;
    const wanted = order.slice(first, first + page_size);

    showTotals(frame);
    notices.update(frame);
    selection.update(names);
    const loops = wanted.map((name) => frame.loops.find((loop) => loop.name === name));
    if (loops.includes(undefined)) return follow(wanted);
    showRows(loops, frame.now);
    nothing.hidden = order.length > 0;
    again.hidden = String(order) === String(names);
    fill(range, order.length > 0 && `${first + 1}–${first + wanted.length} of ${order.length.toLocaleString("en")}`);
    back.hidden = forth.hidden = order.length <= page_size;
    back.disabled = page === 0;
    forth.disabled = first + page_size >= order.length;
  }

  function showTotals({ summary, reload }) {
    const [engaged, attention] = [summary.engaged, summary.attention].map((number) => number.toLocaleString("en"));
    const told = `${count(summary.loops, "loop")} · ${engaged} in advisory or auto · ${attention} needing attention`;
    const counted = Object.keys(COUNTED).flatMap((key) => (summary[key] ? `${summary[key]} ${COUNTED[key]}` : []));
    draw(totals, [told, counted, reload], () => [
      h("span.quiet", told),
      counted.map((text) => badge("warning", text)),
      reload && lastReload(reload),
    ]);
  }

  function showRows(loops, now) {
    const kept = (loop) => rows.get(loop.name)?.settings === settingsOf(loop) && rows.get(loop.name);
    const newcomers = !loops.every(kept);
    rows = new Map(loops.map((loop) => [loop.name, kept(loop) || makeRow(loop, selection.tick(loop.name))]));
    for (const loop of loops) rows.get(loop.name).update(loop, now);
    arrange(
      body,
      [...rows.values()].map((row) => row.node),
    );
    if (loops.length && (newcomers || Date.now() - sparksAt > SPARKS_EVERY_MS)) showSparks(now);
  }

  async function showSparks(now) {
    sparksAt = Date.now();
    const sparks = await read(
      `/console/sparklines?${new URLSearchParams([...rows.keys()].map((name) => ["loop", name]))}`,
    );
    for (const [name, trend] of Object.entries(sparks ?? {})) rows.get(name)?.spark(trend, now);
  }

  function onKey(event) {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    search.focus();
  }

  function close() {
    feed.close();
    removeEventListener("keydown", onKey);
  }

  addEventListener("keydown", onKey);
  const asked = queryInAddress();
  search.value = asked.search;
  if (Object.keys(query).some((key) => asked[key] !== query[key])) ask(asked);
  else follow([]);
  return { node, close };
}

/** An address with no query means the overview as it was left. */
function queryInAddress() {
  const [, text] = location.hash.split("?");
  if (!text) return query;
  const asked = new URLSearchParams(text);
  return {
    search: asked.get("search")?.slice(0, 100) ?? "",
    show: FILTERS.has(asked.get("show")) ? asked.get("show") : "all",
    sort: SORTS.has(asked.get("sort")) ? asked.get("sort") : query.sort,
  };
}
