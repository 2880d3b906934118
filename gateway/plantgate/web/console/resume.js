// Loops that a trip or a restart took out of their mode, and the one action that puts them back.

import { may } from "./api.js";
import { confirm } from "./confirm.js";
import { h, icon } from "./dom.js";
import { count } from "./words.js";

const NAMED = 8;

export function resumeNotice(title, text, action, onclick) {
  return h(
    "div.notice.warning",
    icon("warning"),
    h("div", h("b", title), h("p", text)),
    h("button.primary", { onclick, disabled: !may("operator") }, action),
  );
}

export async function resumeAll(shell) {
  const loops = await shell.command("GET", "/console/interrupted");
  if (loops?.length) await resume(loops, shell);
}

/** The revisions go with the request, so that a trip which the operator has not seen is never acknowledged. */
export async function resume(loops, shell) {
  const what = loops.length === 1 ? loops[0].name : count(loops.length, "loop");
  const cause = (loop) => `Back to ${loop.resume_mode}. ${loop.trip ? `Tripped: ${loop.trip.message}` : "No trip."}`;
  const answer = await confirm({
    title: `Resume ${what}?`,
    text: "Each trip is acknowledged, and the gateway asks the DCS for the loop. One that fails a check stays as it is.",
    details: grouped(loops.map((loop) => [loop.name, cause(loop)])).map(([names, text]) =>
      h("p", h("b", names), h("br"), text),
    ),
    action: `Resume ${what}`,
    loop: loops.find((loop) => loop.handshake === "none"),
    askReason: true,
  });
  if (!answer) return;
  const results = await shell.command("POST", "/resume", {
    loops: loops.map((loop) => loop.name),
    expected_revisions: Object.fromEntries(loops.map((loop) => [loop.name, loop.revision])),
    reason: answer.reason,
  });
  if (!results) return;
  const refused = results.filter((result) => !result.resumed);
  const why = grouped(refused.map((result) => [result.loop, result.detail])).map((group) => group.join(": "));
  const done = `Resumed ${results.length - refused.length} of ${count(results.length, "loop")}.`;
  shell.say([done, ...why.slice(0, NAMED)].join(" "), refused.length > 0);
}

/** From [name, text] to [names, text], so that one cause is told once. */
function grouped(pairs) {
  const groups = new Map();
  for (const [name, text] of pairs) groups.set(text, [...(groups.get(text) ?? []), name]);
  return [...groups].map(([text, names]) => {
    const more = names.length > NAMED ? ` and ${names.length - NAMED} more` : "";
    return [names.slice(0, NAMED).join(", ") + more, text];
  });
}
