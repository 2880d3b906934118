// The recommendation card. A click can only ever answer the recommendation that the operator has been looking at:
// a card's values never change, and once closed it stays for as long as the pointer is on it or a reason is being typed.

import { answering, draftFor, lastOutcome } from "./answer.js";
import { read } from "./api.js";
import { badge, draw, fill, h } from "./dom.js";
import { explanation, roomForExplanation } from "./why.js";
import { amount, clock, duration, fixed, label, signed } from "./words.js";

const LINGER_MS = 2500;

export function recommendationCard() {
  const node = h("section.panel.card", { "aria-label": "Recommendation", tabindex: -1 });
  let [card, latest, pointed, width] = [null, null, false, 0];
  node.addEventListener("pointerenter", (event) => (pointed = event.pointerType !== "touch"));
  node.addEventListener("pointerleave", () => (pointed = false));

  function showLatest() {
    const [loop] = latest;
    const [focused, advisory] = [node.contains(document.activeElement), loop.mode === "advisory"];
    card = loop.recommendation && makeCard(loop, showLatest);
    node.classList.toggle("open", Boolean(card));
    node.hidden = !advisory && !loop.last_recommendation;
    // It keeps the room of its tallest card, so that the page does not jump as cards come and go.
    node.style.minHeight = advisory ? `${node.offsetHeight}px` : "";
    const key = card?.id ?? [advisory, loop.decision?.verdict === "stay", loop.last_recommendation];
    draw(
      node,
      key,
      () =>
        card?.content ??
        (advisory ? nothingWaiting(loop) : [h("header", h("h2", "Recommendation")), lastOutcome(loop)]),
    );
    if (focused && !node.contains(document.activeElement)) node.focus({ preventScroll: true });
    card?.update(...latest);
  }

  function update(loop, now) {
    latest = [loop, now];
    if (node.offsetWidth !== width) [width, node.style.minHeight] = [node.offsetWidth, ""];
    card?.update(loop, now);
    node.classList.toggle("open", Boolean(card && !card.closedAt()));
    const seen = card?.closedAt() && !pointed && !card.inUse() && Date.now() - card.closedAt() > LINGER_MS;
    // A gateway that has restarted knows of no outcome, and what this card says of it is then all that there is.
    if (!card || (seen && loop.last_recommendation)) showLatest();
  }

  return { node, update };
}

const title = (...more) => h("header", h("h2", badge("recommendation", "Recommendation")), more);
const move = (name, change, ...figures) => h("div.move", h("small", label(name), change), figures);

function layout(loop, { header, bar, moves, buttons, outcome, why }) {
  const ask = h("div", h("div.moves.live", moves), buttons, outcome);
  return [header, bar, h("div.parts", ask, why), h("div.last", lastOutcome(loop))];
}

/** The shape of a card, with nothing in it. */
function nothingWaiting(loop) {
  const why =
    loop.decision?.verdict === "stay" ? "The policy sees no move worth making." : "The next will appear here.";
  const draft = draftFor(loop) && h("small.draft", `Kept for the next one: “${draftFor(loop)}”`);
  return layout(loop, {
    header: title(),
    bar: h("progress", { value: 0, "aria-hidden": "true" }),
    moves: Object.keys(loop.outputs).map((name) => move(name, "", h("b.to", "–"))),
    buttons: h("div.answers", h("p.quiet", `None is waiting. ${why}`), draft),
    why: h("div.why", roomForExplanation(loop)),
  });
}

function makeCard(loop, showNext) {
  const { id, values, readbacks, raised_at, expires_at, step_test } = loop.recommendation;
  const [raised, expires] = [Date.parse(raised_at) / 1000, Date.parse(expires_at) / 1000];
  const left = h("span.left", { title: `Raised at ${clock(raised_at)}` });
  const bar = h("progress", { max: expires - raised, "aria-label": "Time left" });
  const why = h("div.why", roomForExplanation(loop));
  const next = h("button.link", { hidden: true, onclick: showNext }, "Show the new one");
  const answer = answering(loop);
  let explained = null;

  async function explain() {
    const reply = await read(`/recommendations/${encodeURIComponent(id)}`);
    if (reply) fill(why, explanation(reply, loop));
    else explained = null;
  }

  function update(current, now) {
    answer.update(current);
    const open = !answer.closedAt();
    if (open) explained ??= explain();
    next.hidden = open || !current.recommendation;
    bar.value = open ? expires - now : 0;
    fill(left, open ? `${duration(Math.max(0, expires - now))} left` : "Closed");
  }

  const moves = Object.entries(loop.outputs).map(([name, output]) =>
    move(
      name,
      ` · ${signed(amount(values[name] - readbacks[name], output))}${step_test ? " · step test" : ""}`,
      h("span.from", fixed(readbacks[name], output)),
      h("span.arrow", { role: "img", "aria-label": "to" }, "→"),
      h("b.to", amount(values[name], output)),
    ),
  );
  return { ...answer, update, content: layout(loop, { ...answer, header: title(next, left), bar, moves, why }) };
}
