// The panel that starts a step test, and says whether its data is enough. experiment.js has the banner that ends one.

import { call, loopPath, may } from "./api.js";
import { confirm } from "./confirm.js";
import { draw, h } from "./dom.js";
import { clock, label, writes } from "./words.js";

const READ_EVERY_MS = 5000;
const WAYS = [
  ["", "As the loop’s model allows"],
  ["false", "Ride on the policy, so that control goes on"],
  ["true", "Set the policy aside"],
];

export function stepTestPanel(first, command) {
  let [loop, ran, readAt, reading] = [first, false, 0, false];
  const [hint, report] = [h("p.quiet.small"), h("div.test-data")];
  const start = h("button", { onclick: ask }, "Start a step test");
  const last = h("button", { onclick: show }, "Show the last test");
  const tools = h("div.policy-tools", may("engineer") && start, last);
  const header = h("header", h("h2", "Step test"));
  const node = h("section.panel", { "aria-label": "Step test" }, header, tools, may("engineer") && hint, report);

  async function ask() {
    const { name, mode, revision } = loop;
    const sizes = analog(loop).map(([output, { unit, range }], _, all) => {
      const field = number({ max: (range[1] - range[0]) / 2, required: all.length === 1 });
      return { output, field, node: h("label", `${label(output)}: step in ${unit}`, field) };
    });
    const minutes = number({ required: true });
    const way = h(
      "select",
      WAYS.map(([value, text]) => h("option", { value }, text)),
    );
    const made = mode === "advisory" ? "Each step waits for an operator’s approval." : "Nobody is asked to approve a step.";
    const answer = await confirm({
      title: `Start a step test on ${name}?`,
      text: `The gateway steps the setpoints up and down, inside every limit and constraint. ${made}`,
      details: [sizes.map((size) => size.node), h("label", "Minutes", minutes), h("label", "The policy", way)],
      action: "Start",
      loop,
    });
    if (!answer) return;
    const started = await command("POST", "/step-test", {
      amplitude: Object.fromEntries(sizes.map(({ output, field }) => [output, field.valueAsNumber || 0])),
      duration_s: 60 * minutes.valueAsNumber,
      alone: way.value ? way.value === "true" : null,
      expected_revision: revision,
    });
    if (started) tell(started);
  }

  const tell = (test) => draw(report, test, () => describe(test));

  /** The gateway fits the data for each answer, so the page asks only while a test runs, and once after it. */
  async function show() {
    if (reading) return;
    reading = true;
    await call("GET", `${loopPath(loop.name)}/step-test`).then(tell, ({ message }) =>
      draw(report, message, () => h("p.quiet", message)),
    );
    [reading, readAt] = [false, Date.now()];
  }

  function update(latest) {
    loop = latest;
    const runs = loop.experiment?.kind === "step_test";
    const why = loop.experiment ? "" : barred(loop);
    start.disabled = Boolean(loop.experiment || why);
    tools.hidden = runs;
    draw(hint, why, () => why);
    if (!reading && (runs !== ran || (runs && Date.now() - readAt > READ_EVERY_MS))) {
      ran = runs;
      show();
    }
  }

  return { node, update };
}

const analog = (loop) => Object.entries(loop.outputs).filter(([, output]) => !output.values);
const number = (attributes) => h("input", { type: "number", min: 0, step: "any", ...attributes });

function barred(loop) {
  if (!analog(loop).length) return "Discrete outputs cannot be stepped.";
  return writes(loop.mode) ? "" : "It needs advisory or auto.";
}

function describe({ loop, running, progress, enough_data, data, ended_at, reason, ended_by }) {
  const enough = running ? "It has enough data, and may be ended." : "It has enough data.";
  return [
    running && h("progress", { value: progress, "aria-label": "Share of its time" }),
    h("p", h("b", enough_data ? enough : `Not enough data${running ? " yet" : ""}.`), " ", data),
    !running && h("p.quiet.small", `It ended at ${clock(ended_at)}${ended_by ? `, by ${ended_by}` : ""}. ${reason}`),
    enough_data && h("p.quiet.small", "Next: ", h("code", `plantgate identify SITE --loop ${loop} --out new-model.toml`)),
  ];
}
