// The recommendation card. A click can only ever answer the recommendation that the operator has been looking at:
// - a card's values never change, and its buttons carry its own id;
// - once closed, it stays for as long as the pointer is on it or a reason is being typed;
// - a new card's buttons wake only after a moment, for a finger that is already on its way.

import { call, may, read } from "./api.js";
import { badge, draw, fill, h } from "./dom.js";
import { explanation } from "./why.js";
import { amount, clock, duration, fixed, label, signed } from "./words.js";

const WAKE_MS = 700;
const LINGER_MS = 2500;

export function recommendationCard() {
  const node = h("section.panel.card", { "aria-label": "Recommendation" });
  let [card, latest, pointed] = [null, null, false];
  node.addEventListener("pointerenter", (event) => (pointed = event.pointerType !== "touch"));
  node.addEventListener("pointerleave", () => (pointed = false));

  function showLatest() {
    const [loop] = latest;
    card = loop.recommendation && makeCard(loop, showLatest);
    node.classList.toggle("open", Boolean(card));
    node.hidden = !card && loop.mode !== "advisory";
    draw(node, card?.id ?? loop.decision?.verdict === "stay", () => card?.content ?? nothingWaiting(loop));
    card?.update(...latest);
  }

  function update(loop, now) {
    latest = [loop, now];
    card?.update(loop, now);
    node.classList.toggle("open", Boolean(card && !card.closedAt()));
    const inUse = pointed || (node.contains(document.activeElement) && document.activeElement.value);
    if (!card || (card.closedAt() && !inUse && Date.now() - card.closedAt() > LINGER_MS)) showLatest();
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
    h("div.why"),
  ];
  const next = h("button.link", { hidden: true, onclick: showNext }, "Show the new one");
  const outcome = h("p.outcome", { role: "status" });
  const reason = h("input", {
    placeholder: "Reason for rejecting",
    "aria-label": "Reason for rejecting",
    maxlength: 500,
  });
  const reject = (event) => {
    event.preventDefault();
    answer("reject", "Rejected. Nothing was written.", { reason: reason.value });
  };
  const answers = h(
    "fieldset.answers",
    { disabled: true },
    h("button.approve", { onclick: () => answer("approve", "Approved and written.") }, "Approve"),
    h("form", { onsubmit: reject }, reason, h("button", "Reject")),
  );
  let [awake, asking, closedAt, explained] = [false, false, 0, null];
  const enable = () => (answers.disabled = !(awake && may("operator")) || asking || closedAt > 0);
  setTimeout(() => {
    awake = true;
    enable();
  }, WAKE_MS);

  function tell(text, refused) {
    outcome.classList.toggle("refusal", refused);
    fill(outcome, text);
  }

  function close() {
    closedAt ||= Date.now();
    bar.value = 0;
    fill(left, "Closed");
    enable();
  }

  async function answer(verb, done, body) {
    asking = true;
    enable();
    try {
      await call("POST", `${path}/${verb}`, body);
      tell(done, false);
      close();
    } catch (error) {
      tell(error.message, true);
      if (closedAt) closedAt = Date.now();
    }
    asking = false;
    enable();
  }

  function update(current, now) {
    if (current.recommendation?.id !== id) {
      if (!outcome.textContent && !asking) {
        tell(now >= expires ? "Expired. Nothing was written." : "Answered elsewhere or withdrawn: see the log.", false);
      }
      if (!asking) close();
      next.hidden = !current.recommendation;
    } else if (!closedAt) {
      explained ??= read(path).then((reply) => (reply ? fill(why, explanation(reply, loop)) : (explained = null)));
      bar.value = expires - now;
      fill(left, `${duration(Math.max(0, expires - now))} left`);
    }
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
  return {
    id,
    content: [title, bar, h("div.moves.live", moves), answers, outcome, why],
    update,
    closedAt: () => closedAt,
  };
}
