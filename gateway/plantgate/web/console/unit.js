// One confirmed command for any number of loops, with a result for each. Each command resolves with the names of the
// loops that were refused, or with nothing if it was not sent.

import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { loopAddress } from "./row.js";
import { unguarded } from "./standing.js";
import { MODE_MEANINGS, clock, count, writes } from "./words.js";

const NAMED = 10;
const noPermit = (loop) => loop.permit === false && "Its permit is off, so it will be refused.";
const tripOf = (loop) => (loop.trip ? `Tripped: ${loop.trip.message}` : "No trip.");

/** Give a command the named loops as they are now. */
export async function forLoops(names, command, shell) {
  const [roster, wanted] = [await shell.command("GET", "/console/roster"), new Set(names)];
  const loops = roster?.filter((loop) => wanted.has(loop.name));
  return loops?.length ? command(loops, shell) : loops;
}

export function resume(loops, shell) {
  return together(loops, shell, {
    path: "/resume",
    action: (what) => `Resume ${what}`,
    text: "Each trip is acknowledged, and the gateway asks the DCS for the loop. One that fails a check stays as it is.",
    foresee: (loop) => (loop.resume_mode ? noPermit(loop) || `Back to ${loop.resume_mode}. ${tripOf(loop)}` : "Nothing to resume."),
    raises: true,
    done: "Resumed",
  });
}

export function acknowledge(loops, shell) {
  return together(loops, shell, {
    path: "/acknowledge",
    action: (what) => `Acknowledge ${what}`,
    text: "Each trip is cleared, and the gateway does not ask for the loop.",
    foresee: tripOf,
    askReason: false,
    done: "Acknowledged",
    answered: "Left in",
  });
}

export function changeMode(loops, mode, shell) {
  const blocked = (loop) => noPermit(loop) || (loop.trip && "Tripped, so it will be refused. Resume it instead.");
  return together(loops, shell, {
    path: "/mode",
    body: { mode },
    action: (what) => `Put ${what} in ${mode}`,
    text: `${MODE_MEANINGS[mode]}${writes(mode) ? " A loop that fails a check stays as it is." : ""}`,
    foresee: (loop) => (writes(mode) && blocked(loop)) || `Now in ${loop.mode}.`,
    raises: writes(mode),
    done: "Switched",
  });
}

/** The revisions go with the request, so that a trip or a stop which the operator has not seen always wins. */
async function together(loops, shell, { path, body, action, text, foresee, raises, done, answered = "Put in", askReason = true }) {
  const [only] = loops.length === 1 ? loops : [];
  const what = only?.name ?? count(loops.length, "loop");
  const risk = (loop) => raises && unguarded(loop) && `${unguarded(loop)}: nothing takes it back if the gateway dies.`;
  const answer = await confirm({
    title: `${action(what)}?`,
    text,
    details: h(
      "div.foreseen",
      { tabindex: 0, role: "group", "aria-label": "The loops" },
      grouped(loops, "name", risk).map(([risk, names]) => h("p.bad", listed(names), h("br"), risk)),
      grouped(loops, "name", foresee).map(([told, names]) => h("p", h("b", listed(names)), h("br"), told)),
    ),
    action: action(what),
    askReason,
  });
  if (!answer) return;
  const sending = shell.command("POST", path, {
    loops: loops.map((loop) => loop.name),
    expected_revisions: Object.fromEntries(loops.map((loop) => [loop.name, loop.revision])),
    ...(askReason && answer),
    ...body,
  });
  shell.say(`Sent to ${what}…`, { stays: true });
  const results = await sending;
  if (!results) return;
  const refused = results.filter((result) => result.detail);
  const lines = [
    ...grouped(refused, "loop", (result) => result.detail),
    ...grouped(results, "loop", (result) => !result.detail && `${answered} ${result.mode}.`),
  ];
  shell.say(
    [
      h("b", `${done} ${(results.length - refused.length).toLocaleString("en")} of ${count(results.length, "loop")}. `),
      `At ${clock(Date.now())}. `,
      lines.map(([told, names]) => h("p", loopLinks(names), `: ${told} `)),
    ],
    { refused: refused.length > 0, stays: !only },
  );
  return refused.map((result) => result.loop);
}

/** [text, names], so that one cause is told once. What `tell` has nothing to say of is left out. */
function grouped(items, key, tell) {
  const groups = new Map();
  for (const item of items.filter(tell)) groups.set(tell(item), [...(groups.get(tell(item)) ?? []), item[key]]);
  return [...groups];
}

export const loopLinks = (names) => listed(names, (name) => h("a", { href: loopAddress(name) }, name));

/** The first few, and a button for the rest. */
function listed(names, show = (name) => name) {
  const some = (from, to) => names.slice(from, to).flatMap((name, place) => [from + place ? ", " : "", show(name)]);
  const onclick = ({ target }) => target.replaceWith(...some(NAMED));
  const more = names.length > NAMED && h("button.link.more", { type: "button", onclick }, `and ${names.length - NAMED} more`);
  return [some(0, NAMED), more];
}
