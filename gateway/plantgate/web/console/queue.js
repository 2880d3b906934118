// Every waiting recommendation, by the time that it has left. A click can only answer the one that was aimed at: none
// changes its place while the queue is in use, and one that has moved takes no click for a moment.

import { answering, lastOutcome } from "./answer.js";
import { loopPath, read } from "./api.js";
import { WAKE_MS } from "./clicks.js";
import { arrange, badge, draw, fill, h, pointedAt } from "./dom.js";
import { loopAddress } from "./row.js";
import { standing, unguarded } from "./standing.js";
import { amount, count, duration, fixed, label, limitName, measurements } from "./words.js";

const IN_USE_FOR_MS = 5000;
const MOST_HELD = 50;
const MOVED_PX = 8;

export function queuePage(shell) {
  let [items, usedAt, latest] = [[], 0, null];
  const use = () => (usedAt = Date.now());
  const list = h("ol.waiting.live", { "aria-label": "Waiting", onpointerdown: use, onkeydown: use });
  const [totals, closed] = [h("p.quiet"), h("section.closed.live", { "aria-label": "Closed lately" })];
  const nothing = h("p.empty.panel", { hidden: true }, "No recommendation is waiting.");
  const again = h("button", { disabled: true, onclick: () => show(latest, false) }, "Sort again");
  const node = h(
    "div.queue",
    h("div.heading", h("a.back", { href: "#/" }, "Overview"), h("h1", "Queue"), totals, h("div.actions", again)),
    h("fieldset.commands", list),
    nothing,
    closed,
  );

  const inUse = () =>
    items.length < MOST_HELD &&
    (pointedAt(list) || Date.now() - usedAt < IN_USE_FOR_MS || items.some((item) => item.inUse()));

  function show(frame, held = inUse()) {
    latest = frame;
    const due = frame.waiting.map((loop) => items.find((item) => item.id === loop.recommendation.id) ?? makeItem(loop));
    const loops = new Map([...frame.closed, ...frame.waiting].map((loop) => [loop.name, loop]));
    const focused = list.contains(document.activeElement);
    items = held ? [...new Set([...items, ...due])] : due;
    for (const item of items) item.update(loops.get(item.name), frame.now);
    arrange(
      list,
      items.map((item) => item.node),
    );
    for (const item of items) item.restIfMoved();
    if (focused && !list.contains(document.activeElement)) node.parentNode.focus({ preventScroll: true });

    const { recommendations } = frame.summary;
    const shown = recommendations > due.length ? `. These ${due.length} have the least time left` : "";
    fill(totals, `${count(recommendations, "recommendation")} waiting${shown}`);
    nothing.hidden = items.length > 0;
    again.disabled = items.length === due.length && items.every((item, place) => item === due[place]);
    draw(closed, frame.closed.map((loop) => loop.last_recommendation), () => frame.closed.length > 0 && [
      h("h2", "Closed lately"),
      frame.closed.map((loop) => h("div.panel", h("a", { href: loopAddress(loop.name) }, loop.name), lastOutcome(loop))),
    ]);
  }

  const feed = shell.follow("/queue", "Queue", show);
  return { node, close: () => feed.close() };
}

function makeItem(first) {
  const { values, readbacks, limits, expires_at } = first.recommendation;
  const answer = answering(first);
  const [left, context] = [h("span.left"), h("div.context")];
  const moves = Object.entries(first.outputs).map(([name, output]) =>
    h("p", h("small", label(name)), h("span.from", fixed(readbacks[name], output)), " → ", h("b.to", amount(values[name], output))),
  );
  const limited = limits.length > 0 && h("small", `Limited. ${limits.map(limitName).join(". ")}.`);
  const risk = unguarded(first) && h("small.bad", unguarded(first));
  const buttons = h("fieldset", { "aria-label": `Answer ${first.name}` }, answer.buttons);
  const node = h(
    "li.panel",
    h("header", h("a", { href: loopAddress(first.name) }, first.name), left, risk),
    h("div.proposed", moves, limited),
    context,
    buttons,
    answer.outcome,
  );
  let [top, waking, leftS] = [null, 0, 0];
  new MutationObserver(showLeft).observe(answer.outcome, { childList: true }); // a reply comes between two frames

  /** A frame has only so many loops. One that has dropped out of it may have been answered, or overtaken. */
  async function update(framed, now) {
    const loop = framed ?? (!answer.closedAt() && (await read(loopPath(first.name))));
    if (loop) {
      answer.update(loop);
      const [readings, states] = [measurements(loop).map(reading), standing(loop, now).filter(([kind]) => kind !== "recommendation")];
      draw(context, [readings, states], () => [readings.map((text) => h("p", text)), states.map(([kind, word]) => badge(kind, word))]);
    }
    leftS = Math.max(0, Date.parse(expires_at) / 1000 - now);
    showLeft();
  }

  function showLeft() {
    node.classList.toggle("open", !answer.closedAt());
    fill(left, answer.closedAt() ? "Closed" : `${duration(leftS)} left`);
  }

  function restIfMoved() {
    const was = top;
    top = node.offsetTop;
    if (was === null || Math.abs(top - was) < MOVED_PX) return;
    buttons.classList.add("resting"); // not disabled, which would drop the focus
    clearTimeout(waking);
    waking = setTimeout(() => buttons.classList.remove("resting"), WAKE_MS);
  }

  return { id: answer.id, name: first.name, node, update, restIfMoved, inUse: answer.inUse };
}

function reading(input) {
  const target = input.target ? `, target ${amount(input.target.value, input.target)}` : "";
  return `${label(input.name)} ${amount(input.value, input)}${target}`;
}
