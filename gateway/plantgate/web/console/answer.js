// Answering one recommendation, on a loop's card or in a queue of many, and telling how it ended.
// - The buttons carry their own recommendation's id, and wake only after a moment, for a finger already on its way.
// - The outcome is the gateway's, so all who look read the same one, whoever answered and from wherever.

import { call, may } from "./api.js";
import { WAKE_MS } from "./clicks.js";
import { draw, h } from "./dom.js";
import { clock, setpoints } from "./words.js";

const UNKNOWN_END = "It is no longer open. The log says how it ended, and whether anything was written.";

/** By loop: a reason that was typed and not sent, which its next recommendation takes over. */
const drafts = new Map();
export const draftFor = (loop) => drafts.get(loop.name);

/**
 * For the recommendation that is open in `loop`. Put `buttons` and `outcome` on the page, and call `update` with each
 * newer state of the loop. `closedAt()` is 0 while it can be answered. Do not take it away while `inUse()`.
 */
export function answering(loop) {
  const { id } = loop.recommendation;
  let [awake, asking, closedAt, refusal, latest] = [false, false, 0, null, loop];
  const outcome = h("p.outcome", { role: "status", tabindex: -1 });
  const reason = h("input", {
    placeholder: "Reason for rejecting",
    "aria-label": "Reason for rejecting",
    maxlength: 500,
    value: draftFor(loop),
    disabled: !may("operator"),
    oninput: () => drafts.set(loop.name, reason.value),
  });
  const [approve, reject] = [h("button.approve", { onclick: () => send("approve") }, "Approve"), h("button", "Reject")];
  const submit = (event) => {
    event.preventDefault();
    send("reject", { reason: reason.value });
  };
  const buttons = h("div.answers", approve, h("form", { onsubmit: submit }, reason, reject));

  async function send(verb, body) {
    outcome.focus({ preventScroll: true }); // the button is about to be disabled, and would drop the focus
    [asking, refusal] = [true, null];
    show();
    const reply = await call("POST", `/recommendations/${encodeURIComponent(id)}/${verb}`, body).catch((error) => {
      refusal = error;
    });
    if (reply) drafts.delete(loop.name);
    asking = false;
    update(reply ?? latest);
    if (closedAt) closedAt = Date.now(); // a slow reply leaves as long to read it as a quick one
  }

  function update(current) {
    if (latest.last_recommendation?.id !== id) latest = current; // it ends only once
    if (latest.recommendation?.id !== id && !asking) closedAt ||= Date.now();
    show();
  }

  function show() {
    approve.disabled = reject.disabled = !(awake && may("operator")) || asking || closedAt > 0;
    const ended = latest.last_recommendation?.id === id && latest.last_recommendation;
    const late = refusal?.message.includes("no longer open") ? "Your answer came too late. " : "";
    const pending = asking ? "Sending…" : (refusal?.message ?? (closedAt ? UNKNOWN_END : ""));
    const text = ended ? late + ended.message : pending;
    outcome.classList.toggle("refusal", ended ? Boolean(late) || failed(ended) : Boolean(refusal));
    draw(outcome, text, () => text);
  }

  setTimeout(() => {
    awake = true;
    show();
  }, WAKE_MS);
  show();
  const inUse = () => document.activeElement === reason && reason.value !== "";
  return { id, buttons, outcome, update, inUse, closedAt: () => closedAt };
}

/** How the loop's last recommendation ended, for where its own card no longer stands. */
export function lastOutcome(loop) {
  const ended = loop.last_recommendation;
  if (!ended) return null;
  return [
    h("small", `The last one, closed at ${clock(ended.at)}: ${setpoints(ended.values, loop)}`),
    h(failed(ended) ? "p.refusal" : "p", ended.message),
  ];
}

const failed = (ended) => ended.written != null && ended.written !== "ok";
