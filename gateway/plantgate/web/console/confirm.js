// The question asked before a policy gets more authority, with the journal's evidence about that policy.

import { call, loopPath } from "./api.js";
import { WAKE_MS } from "./clicks.js";
import { facts, fill, h } from "./dom.js";
import { scores } from "./scorecard.js";
import { unguarded } from "./standing.js";

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** Resolves with `{ reason }`, or with null if the user thinks better of it. */
export function confirm({ title, text, details, action, loop, scorecardOf, askReason }) {
  closeDialogs();
  const reason = h("input", { maxlength: 500 });
  const yes = h("button.primary", { value: "yes", disabled: true }, action);
  setTimeout(() => (yes.disabled = false), WAKE_MS);
  const scorecard =
    scorecardOf && h("section.scorecard", { "aria-label": "Scorecard" }, h("p.quiet", "Reading the journal…"));
  const dialog = h(
    "dialog.panel",
    { "aria-label": title },
    h(
      "form",
      { method: "dialog" },
      h("h2", title),
      h("p", text),
      details,
      loop && unguarded(loop) && h("p.bad", `${unguarded(loop)}: nothing takes ${loop.name} back if the gateway dies.`),
      askReason && h("label", "Reason (optional)", reason),
      h(
        "div.buttons",
        h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
        h("fieldset.commands", yes),
      ),
      scorecard,
    ),
  );
  // Not modal, which would put stop-all out of reach. The page behind it is made inert instead.
  const [page, opener] = [document.querySelector("main"), document.activeElement];
  const cancel = (event) => (event.type !== "keydown" || event.key === "Escape") && dialog.close();
  const listening = new AbortController();
  for (const type of ["keydown", "hashchange"]) addEventListener(type, cancel, { signal: listening.signal });
  document.body.append(dialog);
  dialog.show();
  page.inert = true;

  if (scorecard) {
    call("GET", `${loopPath(loop.name)}/scorecard?of=${scorecardOf}`).then(
      (card) => fill(scorecard, showScorecard(card)),
      (error) => fill(scorecard, h("p.refusal", `No scorecard. ${error.message}`)),
    );
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      listening.abort();
      dialog.remove();
      page.inert = Boolean(document.querySelector("dialog"));
      if (document.activeElement === document.body) opener.focus();
      resolve(dialog.returnValue === "yes" ? { reason: reason.value } : null);
    });
  });
}

function showScorecard(card) {
  return [h("h3", "This policy’s record on this loop"), facts(scores(card)), h("p.quiet.small", card.basis)];
}
