// The mode switch, and entry for the inputs that the gateway holds.

import { may, session } from "./api.js";
import { confirm } from "./confirm.js";
import { draw, h, segments } from "./dom.js";
import { MODES, MODE_MEANINGS, amount, label, obstacle, short, writes } from "./words.js";

const rank = (mode) => [...MODES.keys()].indexOf(mode);

export function controlPanel(first, command) {
  let loop = first;
  const modes = segments("Mode", MODES, setMode);
  const meaning = h("p.quiet.small");
  const entries = Object.keys(first.inputs)
    .filter((name) => first.inputs[name].settable)
    .map(makeEntry);
  const readOnly = !may("operator") && h("span.quiet.small", `Read only: you are a ${session.role}`);
  const controls = h(
    "fieldset.panel.control",
    { disabled: !may("operator") },
    h("div.modes", modes.node, meaning, readOnly),
    h(
      "div.targets",
      entries.map((entry) => entry.node),
    ),
  );

  /** The revision goes with every change: what looked like a lowering must not raise a loop that has just tripped. */
  async function setMode(mode) {
    const change = { mode, expected_revision: loop.revision };
    if (rank(mode) > rank(loop.mode)) {
      const asks = writes(mode) && !loop.in_control && loop.handshake !== "none";
      const how = loop.operator_switches
        ? " Then switch the loop to remote in the DCS."
        : " The gateway will ask the DCS for the loop.";
      const answer = await confirm({
        title: `Put ${loop.name} in ${mode}?`,
        text: `${MODE_MEANINGS[mode]}${asks ? how : ""}`,
        action: `Switch to ${mode}`,
        loop,
        scorecardOf: writes(mode) && "policy",
        askReason: true,
      });
      if (!answer) return;
      change.reason = answer.reason;
    }
    await command("PUT", "/mode", change);
  }

  function makeEntry(name) {
    const { unit, valid, trip_below, trip_above } = first.inputs[name];
    const [low, high] = [Math.max(valid[0], trip_below ?? -Infinity), Math.min(valid[1], trip_above ?? Infinity)];
    const now = h("b.value");
    const field = h("input", {
      inputmode: "decimal",
      required: true,
      placeholder: `${short(low)} to ${short(high)}`,
      "aria-label": `New ${name}`,
      oninput: () => field.setCustomValidity(""),
    });
    async function submit(event) {
      event.preventDefault();
      const value = typedNumber(field.value);
      if (!(low <= value && value <= high)) {
        field.setCustomValidity(`Give a number from ${low} to ${high} ${unit}, with no thousands separator.`);
        field.reportValidity();
      } else if (await command("PUT", `/inputs/${encodeURIComponent(name)}`, { value })) {
        field.value = "";
      }
    }
    return {
      node: h(
        "form.entry",
        { onsubmit: submit },
        h("span.live", h("small", label(name)), now),
        field,
        h("span.quiet", unit),
        h("button", "Set"),
      ),
      update: (input = loop.inputs[name]) => draw(now, input.value, () => amount(input.value, input)),
    };
  }

  function update(latest) {
    loop = latest;
    modes.press(loop.mode);
    const steps = [obstacle(loop), loop.trip && "acknowledge the trip"].filter(Boolean).join(" and ");
    const barred = [...MODES.keys()].filter((mode) => steps && writes(mode) && rank(mode) > rank(loop.mode));
    modes.buttons.forEach((button, mode) => (button.disabled = barred.includes(mode)));
    const text = barred.length ? `For ${barred.join(" or ")}, first ${steps}.` : MODE_MEANINGS[loop.mode];
    draw(meaning, text, () => text);
    for (const entry of entries) entry.update();
  }

  return { node: h("fieldset.commands", controls), update };
}

/** A decimal comma is welcome, but "1,500" could be either of two numbers, and is neither. */
function typedNumber(typed) {
  const text = typed.trim().replace("−", "-");
  const plain = /^[+-]?(\d+[.,]?\d*|[.,]\d+)$/.test(text) && !/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text);
  return plain ? Number(text.replace(",", ".")) : NaN;
}
