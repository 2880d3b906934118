// One loop: its trends and log on one side, and all that can be asked of it on the other.

import { loopPath, may } from "./api.js";
import { recommendationCard } from "./card.js";
import { controlPanel } from "./control.js";
import { badge, draw, fill, h, icon } from "./dom.js";
import { logPanel } from "./log.js";
import { policyPanel } from "./policy.js";
import { resume, resumeNotice } from "./resume.js";
import { trendsPanel } from "./trends.js";
import { MODES, clock, controller, overdue, settingsOf } from "./words.js";

export function loopPage(name, shell) {
  const node = h("div.loop");
  const [status, trip, notices] = [h("div.status.live"), h("fieldset.commands"), h("div.notices.live")];
  const interrupted = h("fieldset.commands");
  const missing = h("p.empty", `There is no loop named ${name}. `, h("a", { href: "#/" }, "See all loops."));
  let [panels, builtFor, shownAt] = [null, "", ""];

  /** Send a command about this loop, and show the loop as the reply has it. */
  async function command(method, path, body) {
    const loop = await shell.command(method, loopPath(name) + path, body);
    if (loop && loop.at >= shownAt) show(loop, Date.parse(loop.at) / 1000); // a slow reply is older than the page
    return loop;
  }

  function build(loop) {
    const [trends, log] = [trendsPanel(loop), logPanel(loop)];
    const [control, card, policy] = [controlPanel(loop, command), recommendationCard(), policyPanel(loop, command)];
    fill(
      node,
      h("div.heading", h("a.back", { href: "#/" }, "Overview"), h("h1", name), status),
      h("div.wide", h("div.notices", trip, interrupted, notices), trends.node, log.node),
      h("fieldset.commands.narrow", control.node, card.node, policy.node),
    );
    return [control, card, policy, trends, log];
  }

  function show(loop, now) {
    if (!loop) {
      if (!missing.isConnected) fill(node, missing);
      builtFor = "";
      return;
    }
    if (loop.at < shownAt && now > Date.parse(shownAt) / 1000) return; // a reply and a frame crossed on their way
    shownAt = loop.at;
    if (builtFor !== settingsOf(loop)) [panels, builtFor] = [build(loop), settingsOf(loop)];
    node.classList.toggle("old", overdue(loop, now));
    draw(status, [loop.mode, controller(loop), builtFor], () => [
      h(`span.mode.${loop.mode}`, MODES.get(loop.mode)),
      h("span", "Control: ", h("b", controller(loop))),
      h("span.quiet", `Plant ${loop.plant} · decides every ${loop.interval_s} s`),
      loop.handshake === "none" && badge("warning", "No handshake: nothing takes this loop back if the gateway dies"),
    ]);
    draw(trip, loop.trip, () => loop.trip && tripNotice(loop.trip, () => command("POST", "/acknowledge")));
    draw(interrupted, [loop.resume_mode, loop.revision], () => loop.resume_mode && interruptedNotice(loop, shell));
    const lines = troubles(loop, now);
    draw(notices, lines, () =>
      lines.map(([kind, title, text]) => h(`div.notice.${kind}`, icon(kind), h("div", h("b", title), h("p", text)))),
    );
    for (const panel of panels) panel.update(loop, now);
  }

  const feed = shell.follow(loopPath(name), name, (frame) => show(frame.loop, frame.now));
  return { node, close: () => feed.close() };
}

function tripNotice(trip, acknowledge) {
  return h(
    "div.notice.trip",
    { role: "alert" },
    icon("trip"),
    h(
      "div",
      h("b", `Tripped${trip.at ? ` at ${clock(trip.at)}` : ""}. ${trip.message}`),
      h("p", `${trip.remedy} Then acknowledge. The loop stays in shadow until someone raises its mode.`),
    ),
    h("button.primary", { onclick: acknowledge, disabled: !may("operator") }, "Acknowledge"),
  );
}

function interruptedNotice(loop, shell) {
  return resumeNotice(
    `This loop was in ${loop.resume_mode}.`,
    "Resume it, or choose a mode. To leave it with the DCS, press Shadow.",
    "Resume",
    () => resume([loop], shell),
  );
}

function troubles(loop, now) {
  const [worst, ...others] = loop.conditions.length ? loop.conditions : [loop.hold];
  const same = loop.trip && worst?.condition === loop.trip.condition;
  const rest = others.map((other) => other.message).join(" ");
  return [
    overdue(loop, now) && ["warning", `No scan since ${clock(loop.at)}.`, "These values are old: use the DCS."],
    worst &&
      (same
        ? ["hold", "The cause is still present.", rest]
        : ["hold", `Holding. ${worst.message}`, `${rest} ${worst.remedy}`]),
    loop.steering === "fallback" && [
      "warning",
      `The fallback, ${loop.fallback.name}, is steering.`,
      loop.fallback.cause.condition === "cycling"
        ? `${loop.fallback.cause.message} It steers until someone changes the mode or the policy.`
        : `${loop.fallback.cause.message} The policy takes over again once it has answers.`,
    ],
    loop.steering === "filter" && ["warning", "Only the constraints are steering.", "The target is not being followed."],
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
