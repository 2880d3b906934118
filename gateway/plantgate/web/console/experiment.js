// Trials and step tests on a loop's page: the banner while one runs, and the panel that starts a trial and judges it.

import { call, loopPath, may, read } from "./api.js";
import { confirm } from "./confirm.js";
import { draw, facts, fill, h, icon } from "./dom.js";
import { capital, clock, obstacle, percent, short, signed } from "./words.js";

const DCS = "dcs";
const NO_PERMIT = "This loop names no permit tag, so in the DCS’s turns the gateway cannot see the permit go off.";

/** For every question whose answer would end a trial or a step test. */
export const ending = (kind) =>
  `This ends the ${kind.replace("_", " ")} for good. The loop goes back to the mode that it had before, or to shadow if the DCS has it.`;

export function experimentBanner(command) {
  const [node, message, particulars] = [h("fieldset.commands"), h("b"), h("p")];

  async function end(kind, loop) {
    const answer = await confirm({
      title: `End the ${kind.replace("_", " ")} on ${loop}?`,
      text: ending(kind),
      action: "End it",
    });
    if (answer) await command("DELETE", `/${kind.replace("_", "-")}`);
  }

  function update({ experiment, name, permit }) {
    draw(node, experiment?.kind ?? null, () =>
      experiment &&
      h(
        "div.notice.hold",
        { role: "status" },
        icon("experiment"),
        h("div", message, particulars),
        may("engineer") && h("button", { onclick: () => end(experiment.kind, name) }, "End it early"),
      ),
    );
    if (!experiment) return;
    const ends = `${experiment.started_by} started it. It ends by ${clock(Math.round(Date.parse(experiment.ends_at) / 1000) * 1000)}`;
    draw(message, experiment.message, () => experiment.message);
    const how = permit == null ? "press Shadow" : "press Shadow or switch the permit off";
    draw(particulars, [ends, how], () => `${ends}. To end it for good, ${how}.`);
  }

  return { node, update };
}

export function trialPanel(first, command) {
  let loop = first;
  const verdict = h("div.verdict", { "aria-live": "polite" });
  const start = h("button", { onclick: ask }, "Start a trial");
  const tools = h("div.policy-tools", may("engineer") && start, h("button", { onclick: judge }, "Show the benefit"));
  const node = h("section.panel", { "aria-label": "Benefit" }, h("header", h("h2", "Benefit")), tools, verdict);

  async function ask() {
    const { revision, policy, handshake, operator_switches, permit } = loop;
    const others = (await read(`${loopPath(loop.name)}/policies`))?.available.filter((name) => name !== policy.name);
    const takesTurns = handshake !== "none" && !operator_switches;
    const against = h(
      "select",
      { required: true },
      takesTurns && h("option", { value: DCS }, "The DCS’s own control"),
      others?.map((name) => h("option", { value: name }, `Policy ${name}`)),
    );
    const minutes = h("input", { type: "number", min: 0, step: "any", placeholder: "60, or more on a slow loop" });
    const periods = h("input", { type: "number", min: 2, step: 2, placeholder: "120" });
    const answer = await confirm({
      title: `Start a trial of policy ${policy.name} on ${loop.name}?`,
      text: `It takes turns with its rival, and nobody is asked to approve a move. The loop is in auto until the trial ends, and then in ${loop.mode}.`,
      details: [
        h("label", "Against", against),
        h("label", "Minutes in a period", minutes),
        h("label", "Periods", periods),
        takesTurns && permit == null && h("p.quiet", NO_PERMIT),
      ],
      action: "Start",
      loop,
      scorecardOf: "policy",
    });
    if (!answer) return;
    const given = (input, scale) => (input.value ? scale * input.valueAsNumber : undefined);
    const plan = { against: against.value, period_s: given(minutes, 60), periods: given(periods, 1) };
    if (await command("POST", "/trial", { ...plan, expected_revision: revision })) fill(verdict);
  }

  /** Only when asked, since it reads the whole trial from the journal. */
  async function judge() {
    const path = `${loopPath(loop.name)}/benefit`;
    fill(verdict, h("p.quiet", "Reading the journal…"));
    await call("GET", path).then(
      ({ headline, standing, outlook, measures }) =>
        fill(
          verdict,
          h("p", h("b", headline)),
          facts(measures.map(change)),
          h("p.quiet.small", standing, " ", outlook),
          h("a", { href: `/api/v1${path}/page`, target: "_blank" }, "Open the full page"),
        ),
      (error) => fill(verdict, h("p.quiet", error.message)),
    );
  }

  function update(latest) {
    loop = latest;
    start.disabled = Boolean(loop.experiment || loop.trip || obstacle(loop));
  }

  return { node, update };
}

/** One measure's change and its interval: as shares of the rival's score, unless that score is next to nothing. */
function change({ name, unit, change, interval, relative_change, relative_interval, verdict }) {
  const [ends, size, say] = relative_interval?.[1] < 10
    ? [relative_interval, relative_change, (share) => percent(share).replace("-", "−")]
    : [interval, change, (amount) => `${short(amount)}\u00a0${unit}`];
  const doubt = ends ? ends.map((end) => signed(say(end))).join(" to ") : "too few pairs";
  return [capital(name), `${signed(say(size))} (${doubt}): ${verdict}`];
}
