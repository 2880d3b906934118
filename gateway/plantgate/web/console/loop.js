// One loop's page. It lays the panels out, and gives each the loop's latest state.

import { loopPath } from "./api.js";
import { recommendationCard } from "./card.js";
import { controlPanel } from "./control.js";
import { badge, draw, fill, h } from "./dom.js";
import { experimentBanner, trialPanel } from "./experiment.js";
import { logPanel } from "./log.js";
import { policyPanel } from "./policy.js";
import { comparePanel } from "./scorecard.js";
import { servicePanel } from "./service.js";
import { unguarded } from "./standing.js";
import { stepTestPanel } from "./steptest.js";
import { makeTimeline } from "./timeline.js";
import { trendsPanel } from "./trends.js";
import { troublesPanel } from "./troubles.js";
import { MODES, controller, overdue, settingsOf } from "./words.js";

/** A panel is `{ node, update(loop, now) }`. To add one, name it here. Those `beside` are disabled out of contact. */
function panelsOf(loop, { command, timeline, shell }) {
  return {
    first: [controlPanel(loop, command), troublesPanel({ command, timeline, shell }), experimentBanner(command)],
    beside: [
      recommendationCard(),
      policyPanel(loop, command),
      trialPanel(loop, command),
      servicePanel(loop),
      stepTestPanel(loop, command),
    ],
    below: [trendsPanel(loop, timeline), logPanel(loop, timeline), comparePanel(loop)],
  };
}

export function loopPage(name, shell) {
  const node = h("div.loop");
  const status = h("div.status.live");
  const missing = h("p.empty", `There is no loop named ${name}. `, h("a", { href: "#/" }, "See all loops."));
  let [panels, builtFor, shown] = [[], "", null];
  const timeline = makeTimeline(name, () => show(shown, timeline.now));

  /** Send a command about this loop, and show the loop as the reply has it. */
  async function command(method, path, body) {
    const loop = await shell.command(method, loopPath(name) + path, body);
    if (loop?.at >= shown.at) show(loop, Date.parse(loop.at) / 1000); // a slow reply is older than the page
    return loop;
  }

  function build(loop) {
    const { first, beside, below } = panelsOf(loop, { command, timeline, shell });
    const nodes = (group) => group.map((panel) => panel.node);
    fill(
      node,
      h("div.heading", h("a.back", { href: "#/" }, "Overview"), h("h1", name), status),
      h("div.first", nodes(first)),
      h("fieldset.commands.beside", nodes(beside)),
      h("div.below", nodes(below)),
    );
    return [...first, ...beside, ...below];
  }

  function show(loop, now) {
    if (!loop) {
      if (!missing.isConnected) fill(node, missing);
      builtFor = "";
      return;
    }
    if (loop.at < shown?.at && now > Date.parse(shown.at) / 1000) return; // a reply and a frame crossed on their way
    [shown, timeline.now] = [loop, now];
    if (builtFor !== settingsOf(loop)) [panels, builtFor] = [build(loop), settingsOf(loop)];
    node.classList.toggle("old", overdue(loop, now));
    draw(status, [loop.mode, controller(loop), loop.permit, loop.watchdog, builtFor], () => statusOf(loop));
    for (const panel of panels) panel.update(loop, now);
  }

  const feed = shell.follow(loopPath(name), name, (frame) => show(frame.loop, frame.now));
  return { node, close: () => feed.close() };
}

function statusOf(loop) {
  return [
    h(`span.mode.${loop.mode}`, MODES.get(loop.mode)),
    h("span", "Control: ", h("b", controller(loop))),
    loop.permit != null && h("span", "Permit: ", h("b", loop.permit ? "On" : "Off")),
    h("span.quiet", `Plant ${loop.plant} · decides every ${loop.interval_s} s`, loop.watchdog && ` · ${loop.watchdog} watchdog`),
    unguarded(loop) && badge("warning", `${unguarded(loop)}: nothing takes this loop back if the gateway dies`),
  ];
}
