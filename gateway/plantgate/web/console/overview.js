// Every loop, most urgent first. The gateway ranks, filters and pages, so a thousand loops cost no more than one page.

import { may, read } from "./api.js";
import { badge, draw, fill, h, icon, segments, table } from "./dom.js";
import { drawSparkline } from "./plots.js";
import { reloadControl } from "./reload.js";
import { resumeAll, resumeNotice } from "./resume.js";
import {
  MODES,
  amount,
  controller,
  count,
  measurements,
  overdue,
  setpoints,
  settingsOf,
  short,
  standingDecision,
} from "./words.js";

const FILTERS = new Map([
  ["all", "All"],
  ["attention", "Needs attention"],
  ["trips", "Trips"],
  ["interrupted", "To resume"],
  ["recommendations", "Waiting"],
  ...[...MODES].reverse(),
]);
const COLUMNS = [
  "Loop",
  "State",
  "Mode",
  "Control",
  "#Measured",
  "#Target",
  "#Setpoint",
  "Last 5 min",
  "#Policy value",
];
const SPARKS_EVERY_MS = 5000;

export function overviewPage(shell) {
  const asked = new URLSearchParams(location.hash.split("?")[1]);
  const query = { search: asked.get("search") ?? "", show: FILTERS.has(asked.get("show")) ? asked.get("show") : "all" };
  const search = h("input.search", {
    type: "search",
    placeholder: "Search loops and plants   /",
    "aria-label": "Search",
    maxlength: 100,
    value: query.search,
    oninput: () => follow({ search: search.value, page: 0 }),
  });
  const filter = segments("Show", FILTERS, (show) => follow({ show, page: 0 }));
  const [totals, plants, range] = [h("p.quiet"), h("div.notices"), h("span.quiet")];
  const interrupted = h("fieldset.commands");
  const reload = may("engineer") ? reloadControl() : {};
  const grid = table(COLUMNS, []);
  const nothing = h("p.empty", { hidden: true }, "No loop matches.");
  const back = h("button", { onclick: () => follow({ page: query.page - 1 }) }, "Previous");
  const forth = h("button", { onclick: () => follow({ page: query.page + 1 }) }, "Next");
  const pager = h("footer.pager", { hidden: true }, range, back, forth);
  const node = h(
    "div.overview",
    h("div.heading", h("h1", "Overview"), totals, reload.button),
    reload.outcome,
    plants,
    h("div.notices", interrupted),
    h("div.tools", search, filter.node),
    h("section.panel.live", h("div.scroll", grid), nothing, pager),
  );

  let rows = new Map();
  let [feed, sparksAt] = [null, 0];

  function follow(change) {
    Object.assign(query, change);
    history.replaceState(null, "", `#/?${new URLSearchParams({ show: query.show, search: query.search })}`);
    filter.press(query.show);
    feed?.close();
    feed = shell.follow(`/overview?${new URLSearchParams(query)}`, "Overview", show);
  }

  function show({ now, summary, loops, matching, first, page_size }) {
    fill(
      totals,
      `${count(summary.loops, "loop")} · ${summary.engaged} in advisory or auto · ${summary.attention} needing attention`,
    );
    draw(plants, summary.unready, () =>
      Object.entries(summary.unready).map(([plant, why]) =>
        h("div.notice.warning", icon("warning"), h("div", h("b", `Plant ${plant} is not ready`), h("p", why))),
      ),
    );
    draw(interrupted, summary.interrupted, () => summary.interrupted > 0 && resumeAllNotice(summary.interrupted, shell));
    for (const loop of loops) if (rows.get(loop.name)?.settings !== settingsOf(loop)) rows.delete(loop.name);
    const newcomers = loops.some((loop) => !rows.has(loop.name));
    rows = new Map(loops.map((loop) => [loop.name, rows.get(loop.name) ?? makeRow(loop)]));
    for (const loop of loops) rows.get(loop.name).update(loop, now);
    arrange(
      [...rows.values()].map((row) => row.node),
      newcomers,
    );
    nothing.hidden = matching > 0;
    pager.hidden = matching <= page_size;
    query.page = first / page_size;
    fill(range, `${first + 1}–${first + loops.length} of ${matching.toLocaleString("en")}`);
    back.disabled = first === 0;
    forth.disabled = first + page_size >= matching;
    if (loops.length && (newcomers || Date.now() - sparksAt > SPARKS_EVERY_MS)) showSparks(now);
  }

  /** Rows keep their places under the pointer, and the focus stays on its loop. */
  function arrange(nodes, newcomers) {
    const body = grid.tBodies[0];
    const same = !newcomers && nodes.length === body.rows.length;
    if (same && (nodes.every((row, place) => row === body.rows[place]) || pointedAt(body))) return;
    const focused = document.activeElement;
    fill(body, nodes);
    if (body.contains(focused)) focused.focus({ preventScroll: true });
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

  addEventListener("keydown", onKey);
  follow({ page: 0 });
  function close() {
    feed.close();
    removeEventListener("keydown", onKey);
  }

  return { node, close };
}

function resumeAllNotice(loops, shell) {
  return resumeNotice(
    `${count(loops, "loop")} dropped out of advisory or auto`,
    "Each stays marked until someone resumes it or chooses a mode for it.",
    "Resume all",
    () => resumeAll(shell),
  );
}

function pointedAt(node) {
  return matchMedia("(hover: hover)").matches && node.matches(":hover");
}

function makeRow(first) {
  const href = `#/loops/${encodeURIComponent(first.name)}`;
  const [state, mode, control, trend] = [h("td.state"), h("td"), h("td"), h("div.sparkline")];
  const [measured, target, setpoint, value] = Array.from({ length: 4 }, () => h("td.number.value"));
  const name = h("th", { scope: "row" }, h("a", { href }, first.name), h("small", first.plant));
  const node = h(
    "tr",
    { onclick: () => (location.hash = href) },
    name,
    state,
    mode,
    control,
    measured,
    target,
    setpoint,
    h("td.trend", trend),
    value,
  );
  const [lead] = measurements(first);

  const reading = (signal, label) => [
    signal.value == null
      ? h("span.bad", signal.status.startsWith("Bad") ? "Bad" : signal.status)
      : amount(signal.value, signal),
    h("small", label),
  ];

  function update(loop, now) {
    const [[output, working]] = Object.entries(loop.outputs);
    const [kind, word, detail] = standing(loop, now);
    node.className = `${kind} ${overdue(loop, now) ? "old" : ""}`;
    draw(state, [word, detail], () => [
      kind ? badge(kind, word) : h("span.quiet", word),
      h("small", { title: detail }, detail),
    ]);
    draw(mode, [loop.mode, loop.resume_mode], () => [
      h(`span.mode.${loop.mode}`, MODES.get(loop.mode)),
      loop.resume_mode && h("small", `was ${loop.resume_mode}`),
    ]);
    draw(control, controller(loop), () => [
      controller(loop),
      loop.handshake === "none" && h("small.bad", "No handshake"),
    ]);
    for (const [cell, signal, label] of [
      [measured, loop.inputs[lead.name], lead.name],
      [target, loop.inputs[lead.target?.name], lead.target?.name],
      [setpoint, working, output],
    ]) {
      draw(cell, signal ?? null, () => (signal ? reading(signal, label) : "–"));
    }
    fill(value, short(standingDecision(loop)?.value));
  }

  function spark(recent, now) {
    drawSparkline(trend, lead, recent, now);
  }

  return { node, update, spark, settings: settingsOf(first) };
}

/** The most urgent thing about a loop: its kind, a word, and the particulars. */
function standing(loop, now) {
  const trouble = loop.conditions[0] ?? loop.hold;
  if (loop.trip) return ["trip", "Tripped", loop.trip.message];
  if (overdue(loop, now)) return ["warning", "No scan", "The gateway’s last scan of this loop is old."];
  if (loop.recommendation)
    return ["recommendation", "Waiting", `Recommends ${setpoints(loop.recommendation.values, loop)}`];
  if (loop.resume_mode) return ["warning", "To resume", trouble?.message ?? `It was in ${loop.resume_mode}.`];
  if (loop.steering === "fallback") return ["warning", "Fallback", loop.fallback.cause.message];
  const failed = Object.keys(loop.inputs).filter((name) => loop.inputs[name].substitute);
  if (failed.length) return ["warning", "Substitute", `A substitute stands in for ${failed.join(", ")}.`];
  if (loop.warning) return ["warning", "Warning", loop.warning];
  return trouble ? ["hold", "Holding", trouble.message] : ["", "Normal", ""];
}
