// The loops that an operator has ticked in the overview, and the bar that commands them together.

import { may } from "./api.js";
import { fill, h } from "./dom.js";
import { acknowledge, changeMode, forLoops, resume } from "./unit.js";
import { MODES } from "./words.js";

const selected = new Set(); // it outlives the page, as the filter does

export function selectionBar(shell) {
  let matching = [];
  const number = h("b");
  const all = h("button", { onclick: () => select([...selected, ...matching]) });
  const clear = h("button", { onclick: () => select([]) }, "Clear");
  const action = (label, command) => h("button", { onclick: () => carryOut(command) }, label);
  const actions = h(
    "fieldset.together",
    { "aria-label": "Command the selected loops" },
    action("Resume", resume),
    action("Acknowledge", acknowledge),
    [...MODES.keys()].map((mode) => action(`To ${mode}`, (loops) => changeMode(loops, mode, shell))),
  );
  const node = h("fieldset.commands.selection", { hidden: !may("operator") }, h("div", all, clear, number), actions);

  /** Those that were refused stay selected, for another try. */
  async function carryOut(command) {
    const refused = await forLoops([...selected], command, shell);
    if (refused) select(refused);
  }

  function select(names) {
    selected.clear();
    for (const name of names) selected.add(name);
    for (const box of document.querySelectorAll(".tick input")) box.checked = selected.has(box.value);
    update(matching);
  }

  function tick(name) {
    const onchange = ({ target }) => select(target.checked ? [...selected, name] : [...selected].filter((other) => other !== name));
    const box = h("input", { type: "checkbox", value: name, checked: selected.has(name), "aria-label": `Select ${name}`, onchange });
    return may("operator") && h("label.tick", box);
  }

  function update(names) {
    matching = names;
    const text = `Select all ${names.length.toLocaleString("en")}`;
    if (all.textContent !== text) fill(all, text);
    fill(number, `${selected.size.toLocaleString("en")} selected`);
    node.classList.toggle("any", selected.size > 0);
    all.disabled = names.length === 0;
    actions.disabled = clear.disabled = selected.size === 0;
  }

  update([]);
  return { node, tick, select, update, any: () => selected.size > 0 };
}
