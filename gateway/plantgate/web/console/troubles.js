// The notices on a loop's page: what is wrong or unusual, and what to do about it.

import { may } from "./api.js";
import { draw, h, icon } from "./dom.js";
import { awaitsOperator } from "./standing.js";
import { resume } from "./unit.js";
import { clock, obstacle, overdue, whoSteers, writes } from "./words.js";

const CAUSES = {
  present: "The cause is still present.",
  cleared: "The cause has cleared.",
  unknown: "The gateway cannot see whether the cause has cleared. Check that yourself before you go on.",
};

export function troublesPanel({ command, timeline, shell }) {
  const [trip, interrupted, others] = [h("fieldset.commands"), h("fieldset.commands"), h("div.notices.live")];
  const [cause, steps] = [h("p.cause"), h("p")];

  function tripNotice({ at, message }) {
    return h(
      "div.notice.trip",
      { role: "alert" },
      icon("trip"),
      h(
        "div",
        h("b", "Tripped", at && [" at ", timeline.link(at)], `. ${message}`),
        cause,
        steps,
      ),
      h(
        "button.primary",
        { onclick: () => command("POST", "/acknowledge"), disabled: !may("operator") },
        "Acknowledge",
      ),
    );
  }

  function update(loop, now) {
    draw(trip, [loop.trip?.at, loop.trip?.message], () => loop.trip && tripNotice(loop.trip));
    draw(cause, loop.trip?.cause ?? null, () => CAUSES[loop.trip?.cause]);
    draw(steps, loop.trip, () => loop.trip && nextSteps(loop.trip));
    draw(
      interrupted,
      [loop.resume_mode, loop.revision, obstacle(loop)],
      () => loop.resume_mode && interruptedNotice(loop, shell),
    );
    const lines = troubles(loop, now);
    draw(others, lines, () =>
      lines.map(([kind, title, text]) => h(`div.notice.${kind}`, icon(kind), h("div", h("b", title), h("p", text)))),
    );
  }

  return { node: h("div.notices", trip, interrupted, others), update };
}

function nextSteps({ cause, remedy }) {
  const first = cause === "cleared" ? "Acknowledge the trip." : `${remedy} Then acknowledge.`;
  return `${first} The loop stays in shadow until someone raises its mode.`;
}

function interruptedNotice(loop, shell) {
  const step = obstacle(loop);
  return h(
    "div.notice.warning",
    icon("warning"),
    h(
      "div",
      h("b", `This loop was in ${loop.resume_mode}.`),
      h(
        "p",
        step ? `To resume it, first ${step}.` : "Resume it, or choose a mode.",
        " To leave it with the DCS, press Shadow.",
      ),
    ),
    h("button.primary", { onclick: () => resume([loop], shell), disabled: !may("operator") || Boolean(step) }, "Resume"),
  );
}

/** Each is a kind, a title and a text. */
function troubles(loop, now) {
  return [
    overdue(loop, now) && ["warning", `No scan since ${clock(loop.at)}.`, "These values are old: use the DCS."],
    loop.left_in_remote && [
      "remote",
      `${whoSteers(loop)}: the DCS is still in remote, and the gateway has let go.`,
      "Switch the loop out of remote in the DCS. Until then its setpoint stays where it is.",
    ],
    awaitsOperator(loop) && ["hold", "Switch the loop to remote in the DCS.", "The gateway is ready, and waits for you."],
    loop.riding_through ? rideThrough(loop.riding_through) : fault(loop),
    loop.steering === "fallback" && [
      "warning",
      `The fallback, ${loop.fallback.name}, is steering.`,
      loop.fallback.cause.condition === "cycling"
        ? `${loop.fallback.cause.message} It steers until someone changes the mode or the policy.`
        : `${loop.fallback.cause.message} The policy takes over again once it has answers.`,
    ],
    loop.steering === "filter" && [
      "warning",
      "Only the constraints are steering.",
      "The target is not being followed.",
    ],
    ...Object.entries(loop.inputs).map(
      ([name, { substitute }]) =>
        substitute && [
          "warning",
          `A substitute stands in for ${name}, which reads ${substitute.cause}.`,
          `At ${clock(substitute.until)} its time is up, and the loop cannot go on. Check the instrument and its link.`,
        ],
    ),
    loop.warning && ["warning", "Warning", loop.warning],
  ].filter(Boolean);
}

function rideThrough({ message, until }) {
  return [
    "hold",
    "Riding through a short fault, with the setpoint where it was.",
    `${message} The loop goes on by itself if this clears by ${clock(until)}, and trips if not.`,
  ];
}

/** The trip's own cause, and a loop left in remote, have notices of their own. Only a loop that may write is said to hold. */
function fault(loop) {
  const found = loop.conditions.length ? loop.conditions : [loop.hold];
  const [worst, ...rest] = found.filter((each) => each && ![loop.trip?.condition, "left_in_remote"].includes(each.condition));
  if (!worst) return null;
  const text = [...rest.map((other) => other.message), worst.remedy].join(" ");
  return writes(loop.mode) ? ["hold", `Holding. ${worst.message}`, text] : ["warning", worst.message, text];
}
