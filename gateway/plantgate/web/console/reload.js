// The engineer's button that applies a changed site file, and its account of what happened.

import { call } from "./api.js";
import { confirm } from "./confirm.js";
import { badge, fill, h, icon } from "./dom.js";
import { capital, clock, count } from "./words.js";

const LISTED = 20;
const EFFECTS = { updated: "updated", restarted: "started afresh", added: "added", removed: "removed" };

export function reloadControl() {
  const outcome = h("div.notices", { "aria-live": "polite" });
  const button = h("button", { onclick: reload }, "Reload site file");

  async function reload() {
    const answer = await confirm({
      title: "Reload the site file?",
      text:
        "It is checked whole first, and a faulty one changes nothing. New limits apply at once. " +
        "A loop whose tags, units or handshake changed, or that was removed, is handed back to the DCS.",
      action: "Reload",
    });
    if (!answer) return;
    button.disabled = true;
    await call("POST", "/site/reload").then(
      ({ changes, handed_back, notes }) =>
        show(
          `Reloaded at ${clock(Date.now())}: ${count(changes.length, "change")}, ` +
            `${count(handed_back.length, "loop")} handed back.`,
          [...notes, ...changes.map(told)],
          handed_back.length + notes.length > 0,
        ),
      (error) =>
        show(
          error.status ? "The site file was not applied. Nothing has changed." : "The reload is not confirmed.",
          error.message.split("\n"),
          true,
        ),
    );
    button.disabled = false;
  }

  function show(title, lines, warns) {
    const more = lines.length > LISTED && h("p", `And ${lines.length - LISTED} more, which the gateway’s log lists.`);
    fill(
      outcome,
      h(
        warns ? "div.notice.warning" : "div.notice.calm",
        warns && icon("warning"),
        h("div", h("b", title), lines.slice(0, LISTED).map((line) => h("p", line)), more),
        h("button", { onclick: () => fill(outcome) }, "Dismiss"),
      ),
    );
  }

  return { button: h("fieldset.commands", button), outcome };
}

/** The last reload, whoever asked for it and however. */
export function lastReload({ at, who, changes }) {
  const when = `at ${clock(at * 1000)} by ${who}`;
  if (changes === null) return badge("warning", `Reload refused ${when}`);
  return h("span.quiet", `Site file reloaded ${when}, with ${count(changes, "change")}`);
}

function told({ kind, name, effect, details }) {
  return `${capital(kind)} ${name} ${EFFECTS[effect]}. ${details.join("; ")}`;
}
