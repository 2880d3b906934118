// The simulated plant's switches. Only `plantgate demo` serves this file.

import { call, read } from "./api.js";
import { fill, h, segments } from "./dom.js";

const READ_EVERY_MS = 1000;
const SWITCHES = [
  [
    "permit",
    "Operator’s permit",
    [
      [true, "On"],
      [false, "Off"],
    ],
  ],
  [
    "sensor",
    "Sensor",
    [
      ["good", "Good"],
      ["bad", "Bad"],
      ["frozen", "Frozen"],
    ],
  ],
  [
    "running",
    "Pump",
    [
      [true, "Running"],
      [false, "Stopped"],
    ],
  ],
  [
    "gain",
    "Plant gain",
    [
      [0.7, "70%"],
      [1, "100%"],
      [1.3, "130%"],
    ],
  ],
];

export function demoPanel() {
  const refusal = h("span.refusal", { role: "alert" });
  const groups = SWITCHES.map(([key, label, choices]) => segments(label, choices, (value) => set({ [key]: value })));
  const show = (switches) => switches && SWITCHES.forEach(([key], place) => groups[place].press(switches[key]));

  let changes = 0;

  async function set(change) {
    fill(refusal);
    changes += 1;
    await call("PATCH", "/demo/plant", change).then(show, (error) => fill(refusal, error.message));
    changes += 1;
  }

  /** Another tab, a script or an OPC UA client may work the switches too. */
  async function follow() {
    const before = changes;
    const switches = await read("/demo/plant");
    if (changes === before) show(switches);
    setTimeout(follow, READ_EVERY_MS);
  }

  follow();
  return h(
    "fieldset.commands.demo",
    { "aria-label": "Simulated plant" },
    h("div", h("b", "Demo: the simulated plant"), h("small", "Cause a fault, watch the trip, then recover.")),
    SWITCHES.map(([, label], place) => h("div", h("small", label), groups[place].node)),
    refusal,
  );
}
