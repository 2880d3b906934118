// The overview's notices: one for each cause, however many loops it has tripped.

import { may } from "./api.js";
import { draw, h, icon } from "./dom.js";
import { acknowledge, forLoops, loopLinks, resume } from "./unit.js";
import { clock, count } from "./words.js";

const PLANTS_TOLD = 5;
const these = (loops) => (loops.length === 1 ? "it" : "these");

export function siteNotices(shell, selection) {
  const node = h("fieldset.commands.notices.live", { "aria-label": "Notices" });

  function buttons(names, label, command) {
    return (
      may("operator") && [
        h("button", { onclick: () => selection.select(names) }, "Select"),
        h("button.primary", { onclick: () => forLoops(names, command, shell) }, label),
      ]
    );
  }

  function tripped({ loops, message, remedy, span, present, cleared, permits_off, resumable, unready }, label) {
    const [from, to] = (span ?? []).map((at) => clock(at * 1000));
    const when = span ? (span[1] - span[0] < 60 ? ` at ${from}` : ` from ${from} to ${to}`) : "";
    const where = present < loops.length ? ` in ${count(present, "loop")}` : "";
    const gone = cleared ? "The cause has cleared." : "The gateway cannot see whether the cause has cleared.";
    const cause = h("strong", present ? `The cause is still present${where}.` : gone);
    const permits = permits_off > 0 && h("p", `The operator’s permit is off in ${count(permits_off, "loop")}.`);
    return notice(
      "trip",
      `${count(loops.length, "loop")} tripped${when}. ${message}`,
      [h("p", loopLinks(loops)), h("p", cause, !cleared && ` ${remedy}`), permits, plants(unready, message)],
      resumable ? buttons(loops, label, resume) : buttons(loops, `Acknowledge ${these(loops)}`, acknowledge),
    );
  }

  function interrupted(loops, label) {
    return notice(
      "warning",
      `${count(loops.length, "loop")} dropped out of advisory or auto`,
      [h("p", loopLinks(loops)), h("p", "Each stays marked until someone resumes it or chooses a mode for it.")],
      buttons(loops, label, resume),
    );
  }

  function leftInRemote(loops) {
    const remedy = `The gateway has let go, and the DCS has not taken over. Switch ${these(loops)} out of remote in the DCS.`;
    return notice("remote", `${count(loops.length, "loop")} left in remote`, [h("p", loopLinks(loops)), h("p", remedy)]);
  }

  function update({ left_in_remote, causes, acknowledged, unready }) {
    const groups = [...causes.filter((cause) => cause.resumable).map((cause) => cause.loops), acknowledged];
    const several = groups.filter((loops) => loops.length).length > 1;
    const label = (loops) => (several ? `Resume ${these(loops)}` : "Resume all");
    const lost = Object.keys(unready);
    draw(node, [left_in_remote, causes, acknowledged, unready], () => [
      left_in_remote.length > 0 && leftInRemote(left_in_remote),
      causes.map((cause) => tripped(cause, label(cause.loops))),
      acknowledged.length > 0 && interrupted(acknowledged, label(acknowledged)),
      lost.length > 0 && notice("warning", `${count(lost.length, "plant")} ${lost.length > 1 ? "are" : "is"} not ready`, plants(unready)),
      several && h("div.buttons", buttons(groups.flat(), "Resume all", resume)[1]),
    ]);
  }

  return { node, update };
}

function notice(kind, title, content, buttons) {
  return h(`div.notice.${kind}`, icon(kind), h("div", h("b", title), content), buttons && h("span.buttons", buttons));
}

/** Why each is not ready, unless that has been `said`. */
function plants(unready, said) {
  const lines = Object.entries(unready).map(([plant, why]) => `Plant ${plant}: ${why === said ? "not ready." : why}`);
  const more = lines.length > PLANTS_TOLD && `And ${lines.length - PLANTS_TOLD} more.`;
  return [...lines.slice(0, PLANTS_TOLD), more].map((line) => line && h("p", line));
}
