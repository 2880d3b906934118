// Numbers, times and states as the console writes them.

export const MODES = new Map([
  ["off", "Off"],
  ["shadow", "Shadow"],
  ["advisory", "Advisory"],
  ["auto", "Auto"],
]);

export const MODE_MEANINGS = {
  off: "The gateway only reads. The policy is not asked.",
  shadow: "The policy proposes, and nothing is written.",
  advisory: "Each move waits for an operator’s approval.",
  auto: "Each move is written, within the limits.",
};

const LIMITS = {
  low_limit: "operator’s low limit",
  high_limit: "operator’s high limit",
  max_move: "largest move",
  max_travel_per_min: "travel in a minute",
  min_dwell_s: "least time at a stage",
  max_starts_per_hour: "starts in an hour",
  changing: "still changing",
  ramp_back: "returning inside its limits",
  min: "lower constraint",
  max: "upper constraint",
};

export const writes = (mode) => mode === "advisory" || mode === "auto";
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const label = (name) => capital(name.replaceAll("_", " "));
export const count = (n, thing) => `${n.toLocaleString("en")} ${thing}${n === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Number((100 * share).toFixed(1))}%`);

/** To four or five digits of the signal's range, so that a column does not jitter. */
export function fixed(value, signal) {
  if (value == null) return "–";
  if (signal.values?.includes(value)) return minus(String(value)); // a stage
  const [low, high] = signal.range ?? signal.valid;
  return minus(value.toFixed(Math.min(8, Math.max(0, 3 - Math.floor(Math.log10(high - low))))));
}

export const amount = (value, signal) => (value == null ? "–" : `${fixed(value, signal)}\u00a0${signal.unit}`);
export const short = (value) => (value == null ? "–" : minus(String(Number(value.toPrecision(4)))));
export const signed = (text) => (text.startsWith("−") ? text : `+${text}`);

/** Setpoints by output name, as one line. */
export function setpoints(values, loop) {
  const known = Object.entries(values ?? {}).filter(([name]) => name in loop.outputs);
  const named = known.length > 1;
  return (
    known.map(([name, value]) => `${named ? `${name} ` : ""}${amount(value, loop.outputs[name])}`).join(", ") || "–"
  );
}

/** From a limit that bit, such as "speed.max_move". */
export function limitName(limit) {
  const [, signal, kind] = limit.match(/^(.*)\.([^.]*)$/) ?? [];
  return signal ? `${label(signal)}: ${LIMITS[kind] ?? kind.replaceAll("_", " ")}` : label(limit);
}

/** Local time, with the date unless it is today's. */
export function clock(time) {
  const date = new Date(time);
  const text = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return text;
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${text}`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.ceil(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

/** A DCS that stays in remote although its watchdog should have run out may be following another program. */
const mayHaveAnotherWriter = (loop) => loop.handshake === "watchdog" && loop.phase === "idle";
export const whoSteers = (loop) => (mayHaveAnotherWriter(loop) ? "Nobody steers, unless another program does" : "Nobody steers");

export function controller(loop) {
  if (Object.values(loop.outputs).every((output) => output.value == null) && !loop.in_control) return "Unknown";
  if (loop.left_in_remote) return mayHaveAnotherWriter(loop) ? "Not this gateway" : "Nobody";
  if (loop.phase === "engaging") return "Engaging…";
  if (loop.phase === "releasing" && loop.in_control) return "Handing back…";
  return loop.in_control ? "Gateway" : "DCS";
}

/** What must be done before the gateway can ask for the loop, if anything. */
export function obstacle(loop) {
  if (loop.permit === false) return "switch the permit on in the DCS";
  if (loop.left_in_remote && !loop.operator_switches && loop.phase === "idle") return "switch the loop out of remote in the DCS";
  return loop.conditions.length > 0 && "clear the fault";
}

/** The last decision, unless the loop has stopped deciding. */
export function standingDecision(loop) {
  const ageS = loop.decision && (Date.parse(loop.at) - Date.parse(loop.decision.at)) / 1000;
  return loop.mode !== "off" && ageS <= 2 * loop.interval_s ? loop.decision : null;
}

/** The gateway answers, but this loop's last scan is too old to pass for the present. */
export const overdue = (loop, now) => now - Date.parse(loop.at) / 1000 > Math.max(3, 3 * loop.scan_s);

/** The inputs that are not another's target, each with its own target if it has one. */
export function measurements(loop) {
  const inputs = Object.entries(loop.inputs).map(([name, input]) => ({ name, ...input }));
  const targetOf = (input) => (input.target_for ? null : inputs.find((other) => other.target_for === input.name));
  const targets = inputs.map(targetOf);
  return inputs.filter((input) => !targets.includes(input)).map((input) => ({ ...input, target: targetOf(input) }));
}

/** What a reload can change, and a page is built around. */
export function settingsOf(loop) {
  const inputs = Object.entries(loop.inputs).map(([name, input]) => [
    name,
    ...["unit", "valid", "settable", "target_for", "trip_below", "trip_above", "min", "max"].map((key) => input[key]),
  ]);
  const outputs = Object.entries(loop.outputs).map(([name, { unit, range }]) => [name, unit, range]);
  return JSON.stringify([loop.plant, loop.handshake, loop.interval_s, inputs, outputs]);
}

const minus = (text) => (Number(text) === 0 ? text.replace("-", "") : text.replace("-", "−"));
