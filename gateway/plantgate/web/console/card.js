// The recommendation card. A click can only ever answer the recommendation that the operator has been looking at:
// a card's values never change, and once closed it stays for as long as the pointer is on it or a reason is being typed.

import { answering, lastOutcome } from "./answer.js";
import { read } from "./api.js";
import { badge, draw, fill, h } from "./dom.js";
import { explanation } from "./why.js";
import { amount, clock, duration, fixed, label, signed } from "./words.js";

const LINGER_MS = 2500;

export function recommendationCard() {
  const [body, last] = [h("div"), h("div.last")];
  const node = h("section.panel.card", { "aria-label": "Recommendation", tabindex: -1 }, body, last);
  let [card, latest, pointed] = [null, null, false];
  node.addEventListener("pointerenter", (event) => (pointed = event.pointerType !== "touch"));
  node.addEventListener("pointerleave", () => (pointed = false));

  function showLatest() {
    const [loop] = latest;
    const focused = node.contains(document.activeElement);
    card = loop.recommendation && makeCard(loop, showLatest);
    node.classList.toggle("open", Boolean(card));
    node.hidden = !card && !loop.last_recommendation && loop.mode !== "advisory";
    draw(body, card?.id ?? loop.decision?.verdict === "stay", () => card?.content ?? nothingWaiting(loop));
    draw(last, loop.last_recommendation, () => lastOutcome(loop));
    if (focused) node.focus({ preventScroll: true });
    card?.update(...latest);
  }

  function update(loop, now) {
    latest = [loop, now];
    card?.update(loop, now);
    node.classList.toggle("open", Boolean(card && !card.closedAt()));
    if (!card || (card.closedAt() && !pointed && !card.inUse() && Date.now() - card.closedAt() > LINGER_MS)) showLatest();
  }

  return { node, update };
}

function nothingWaiting(loop) {
  const why =
    loop.decision?.verdict === "stay" ? "The policy sees no move worth making." : "The next one will appear here.";
  return [h("header", h("h2", "Recommendation")), h("p.quiet", `None is waiting. ${why}`)];
}

function makeCard(loop, showNext) {
  const { id, values, readbacks, raised_at, expires_at } = loop.recommendation;
  const path = `/recommendations/${encodeURIComponent(id)}`;
  const [raised, expires] = [Date.parse(raised_at) / 1000, Date.parse(expires_at) / 1000];
  const [left, bar, why] = [
    h("span.left"),
    h("progress", { max: expires - raised, "aria-label": "Time left" }),
    h("div.why", { tabindex: 0 }),
  ];
  const next = h("button.link", { hidden: true, onclick: showNext }, "Show the new one");
  const answer = answering(loop);
  let explained = null;

  function update(current, now) {
    answer.update(current);
    const open = !answer.closedAt();
    if (open) explained ??= read(path).then((reply) => (reply ? fill(why, explanation(reply, loop)) : (explained = null)));
    next.hidden = open || !current.recommendation;
    bar.value = open ? expires - now : 0;
    fill(left, open ? `${duration(Math.max(0, expires - now))} left` : "Closed");
  }

  const moves = Object.entries(loop.outputs).map(([name, output]) =>
    h(
      "div.move",
      h("small", `${label(name)} · ${signed(amount(values[name] - readbacks[name], output))}`),
      h("span.from", fixed(readbacks[name], output)),
      h("span.arrow", { "aria-label": "to" }, "→"),
      h("b.to", amount(values[name], output)),
    ),
  );
  const title = h(
    "header",
    { title: `Raised at ${clock(raised_at)}` },
    h("h2", badge("recommendation", "Recommendation")),
    next,
    left,
  );
  return { ...answer, update, content: [title, bar, h("div.moves.live", moves), answer.buttons, answer.outcome, why] };
}
