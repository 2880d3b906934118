// The active policy and its challenger, with both proposals. Engineers change them here.

import { loopPath, may, read } from "./api.js";
import { confirm } from "./confirm.js";
import { draw, h, table } from "./dom.js";
import { ending } from "./experiment.js";
import { setpoints } from "./words.js";

const LIST_EVERY_MS = 5000;

export function policyPanel(first, command) {
  let [loop, listed, listedAt] = [first, "", 0];
  const [proposals, tools] = [h("div.live"), h("div.policy-tools")];
  const node = h("section.panel.policy", { "aria-label": "Policy" }, h("header", h("h2", "Policy")), proposals, tools);

  /** By name and digest, a roll-back too: a colleague may change the policy or its files while the question is open. */
  async function activate({ name, digest }, scorecardOf) {
    const after = loop.experiment ? `. ${ending(loop.experiment.kind)}` : `, and the loop stays in ${loop.mode}.`;
    const answer = await confirm({
      title: `Make ${name} the active policy?`,
      text: `It takes over at the next decision. The setpoint does not move${after}`,
      action: "Activate",
      loop,
      scorecardOf,
    });
    if (answer) await command("PUT", "/policy", { policy: name, digest });
  }

  async function showTools() {
    listedAt = Date.now();
    const policies = await read(`${loopPath(loop.name)}/policies`);
    const challenger = loop.challenger && { name: loop.challenger.name, digest: loop.challenger.digest };
    if (policies) draw(tools, [policies, challenger], () => makeTools(policies, challenger));
  }

  function makeTools({ available, active, previous, previous_digest }, challenger) {
    const others = available.filter((name) => name !== active);
    const choice = h(
      "select",
      { "aria-label": "Candidate policy" },
      others.map((name) => h("option", { value: name }, name)),
    );
    const button = (text, onclick) => h("button", { onclick }, text);
    return [
      challenger && [
        button("Activate challenger", () => activate(challenger, "challenger")),
        button("Remove challenger", () => command("DELETE", "/challenger")),
      ],
      !challenger &&
        others.length > 0 && [
          choice,
          button("Try as challenger", () => command("PUT", "/challenger", { policy: choice.value })),
        ],
      previous && button(`Roll back to ${previous}`, () => activate({ name: previous, digest: previous_digest })),
      !challenger && !others.length && h("p.quiet.small", "To try another policy, put its folder beside this one’s."),
    ];
  }

  function update(latest) {
    loop = latest;
    const { policy, challenger, decision } = loop;
    const row = (part, { name, kind, digest }, proposal) =>
      h(
        "tr",
        h("td", h("b", name), h("small", { title: digest }, `${part} · ${kind} · ${digest.slice(0, 8)}`)),
        h("td.number.value", proposal),
      );
    const proposed = (values) => setpoints(loop.mode === "off" ? null : values, loop);
    const { fallback, steering } = loop;
    const proposer = steering === "policy" && loop.experiment?.arm === "rival" ? "rival" : (steering ?? "policy");
    const proposedBy = (role) => proposed(proposer === role ? decision?.proposed : null);
    draw(proposals, [policy, challenger, fallback, proposer, decision?.proposed, loop.mode], () =>
      table(
        ["Name", "#Last proposal"],
        [
          row("Active", policy, proposedBy("policy")),
          fallback &&
            row(steering === "fallback" ? "Fallback, steering" : "Fallback", fallback, proposedBy("fallback")),
          challenger && row("Challenger", challenger, challenger.why_not ?? proposed(challenger.proposed)),
        ],
      ),
    );
    const inUse = JSON.stringify([policy, challenger?.name, challenger?.digest]);
    if (may("engineer") && (listed !== inUse || Date.now() - listedAt > LIST_EVERY_MS)) {
      listed = inUse;
      showTools();
    }
  }

  return { node, update };
}
