// Three vendors' ways to take a remote setpoint, each in front of a process of its own. They are written from what the
// vendors' documents say, and share no code with the simulator. Each has a namespace, with its starter site's tags.

const { addFolder, addTag } = require("./nodes");

const EXECUTE_MS = 40; // a block sees its tags only this often, so its answers come late and a short pulse is missed
const [MAN, AUTO, CAS, RCAS] = [8, 16, 32, 64];

class RemoteCascade {
  static setpoints = ["RCAS_IN", "RCAS_OUT"];
  static commands = { "MODE.TARGET": "Byte" };
  static statuses = { "MODE.ACTUAL": "Byte" };
  tags = { "MODE.TARGET": CAS + AUTO, "MODE.ACTUAL": CAS };
  returns = false; // the shed option
  #refreshedS = -Infinity;

  refresh(nowS) {
    this.#refreshedS = nowS;
  }

  execute(nowS, dtS, shedS) {
    const { tags } = this;
    const stale = nowS - this.#refreshedS > shedS;
    if (stale && !this.returns && tags["MODE.TARGET"] & RCAS) tags["MODE.TARGET"] = AUTO;
    const allowed = stale ? [CAS, AUTO] : [RCAS, CAS, AUTO];
    tags["MODE.ACTUAL"] = allowed.find((mode) => tags["MODE.TARGET"] & mode) ?? MAN;
    return tags["MODE.ACTUAL"] === RCAS;
  }

  takeOver() {
    this.tags["MODE.TARGET"] = MAN;
  }
}

class ReturningCascade extends RemoteCascade {
  returns = true;
}

class ProgramCommands {
  static setpoints = ["PSet_SP", "Val_SP"];
  static commands = { PCmd_Prog: "Boolean", PCmd_Oper: "Boolean" };
  static statuses = { Sts_Prog: "Boolean", Sts_Hand: "Boolean" };
  static watchdog = ["WatchdogTimer", "Float"];
  tags = { PCmd_Prog: false, PCmd_Oper: false, Sts_Prog: false, Sts_Hand: false, WatchdogTimer: 0 };
  #before = {};

  execute(nowS, dtS) {
    const { tags } = this;
    const rose = (command) => tags[command] && !this.#before[command];
    if (rose("PCmd_Prog") || rose("PCmd_Oper")) [tags.Sts_Prog, tags.Sts_Hand] = [!rose("PCmd_Oper"), false];
    tags.WatchdogTimer = Math.max(0, tags.WatchdogTimer - dtS);
    if (tags.WatchdogTimer === 0) tags.Sts_Prog = false;
    this.#before = { ...tags };
    return tags.Sts_Prog;
  }

  takeOver() {
    Object.assign(this.tags, { Sts_Prog: false, Sts_Hand: true });
  }
}

class SourceModes {
  static setpoints = ["VExt", "VOut"];
  static commands = { StateAutOp: "Boolean", SrcExtOp: "Boolean", SrcIntOp: "Boolean" };
  static statuses = { StateAutAct: "Boolean", SrcExtAct: "Boolean" };
  static watchdog = ["Watchdog", "Boolean"];
  tags = { StateAutOp: false, SrcExtOp: false, SrcIntOp: false, StateAutAct: true, SrcExtAct: false, Watchdog: false };
  #level = false;
  #flippedS = -Infinity;

  execute(nowS, dtS, shedS) {
    const { tags } = this;
    if (tags.Watchdog !== this.#level) [this.#level, this.#flippedS] = [tags.Watchdog, nowS];
    if (tags.StateAutOp) tags.StateAutAct = true;
    if (tags.SrcExtOp && tags.StateAutAct) tags.SrcExtAct = true;
    if (tags.SrcIntOp || nowS - this.#flippedS > shedS) tags.SrcExtAct = false;
    tags.StateAutOp = tags.SrcExtOp = tags.SrcIntOp = false;
    return tags.StateAutAct && tags.SrcExtAct;
  }

  // The source stays external, so one stray StateAutOp would undo this.
  takeOver() {
    this.tags.StateAutAct = false;
  }
}

// Each takes the value, the working setpoint and a step of process time, and gives the next value.
const towards = (value, aim, share) => value + (aim - value) * (1 - Math.exp(-share));
const tank = (level, valve, dtS) => level + 0.02 * (50 - valve) * dtS;
const pump = (kPa, hz, dtS) => towards(kPa, 0.01158682 * hz * hz + 0.02409036 * hz - 2.073161, dtS / 0.5);
function longPipe() {
  const onTheWay = [];
  let [timeS, arrived] = [0, 50];
  return (degC, valve, dtS) => {
    onTheWay.push([(timeS += dtS) + 30, valve]);
    while (onTheWay[0][0] <= timeS) arrived = onTheWay.shift()[1];
    return towards(degC, 60 + 0.8 * (arrived - 50), dtS / 5);
  };
}

const LOOPS = {
  rcas: [RemoteCascade, tank, { unit: "TK601", sensor: "LT601", controller: "LIC601", drive: "LV601" }, 50, 50],
  plantpax: [ProgramCommands, longPipe(), { unit: "E701", sensor: "TT701", controller: "TIC701", drive: "TV701" }, 60, 50],
  mtp: [SourceModes, pump, { unit: "P101", sensor: "PT101", controller: "PIC101", drive: "P101" }, 17.43, 40],
};
LOOPS.returning = [ReturningCascade, ...LOOPS.rcas.slice(1)];

function addLoop(namespace, [Block, process, names, value, working], { watchdogS, timeScale }) {
  const nowS = () => performance.now() / 1000;
  const block = new Block();
  const loop = { value, target: value, working, remote: 0, inRemote: false, writes: 0, commands: 0, tags: block.tags };
  const field = { heartbeat: 0, measured: value, inflow: 50, running: true };
  const add = (path, name, type, owner, key, onWrite) => {
    const folder = namespace.findNode(`s=${path}`) ?? addFolder(namespace, path);
    addTag(namespace, folder, name, type, owner, key, { onWrite: onWrite && (() => (loop.writes++, onWrite())) });
  };
  add("DCS", "Heartbeat", "Int16", field, "heartbeat");
  add("FT601", "PV", "Float", field, "inflow");
  add(names.unit, "Running", "Boolean", field, "running");
  add(names.sensor, "PV", "Float", field, "measured");
  add(names.controller, "SP", "Float", loop, "target");
  add(names.drive, Block.setpoints[0], "Float", loop, "remote", () => block.refresh?.(nowS()));
  add(names.drive, Block.setpoints[1], "Float", loop, "working");
  for (const [name, type] of Object.entries(Block.commands)) add(names.unit, name, type, block.tags, name, () => loop.commands++);
  for (const [name, type] of Object.entries(Block.statuses)) add(names.unit, name, type, block.tags, name);
  if (Block.watchdog) add(names.unit, ...Block.watchdog, block.tags, Block.watchdog[0], () => {});

  let lastS = nowS();
  setInterval(() => {
    const dtS = nowS() - lastS;
    lastS += dtS;
    loop.inRemote = block.execute(lastS, dtS, watchdogS);
    if (loop.inRemote) loop.working = loop.remote; // with no check, so a stale setpoint makes a bump
    loop.value = process(loop.value, loop.working, dtS * timeScale);
    field.measured = loop.value + 0.02 * (Math.random() - 0.5);
    field.inflow = 50 + 0.02 * (Math.random() - 0.5);
    field.heartbeat = (field.heartbeat + 1) % 32768;
  }, EXECUTE_MS);

  return ({ target, takeOver } = {}) => {
    if (target !== undefined) loop.target = target;
    if (takeOver) block.takeOver();
    return loop;
  };
}

// Returns a function that takes each loop's orders by its recipe's name, and gives every loop's state.
function addBlocks(space, settings) {
  const loops = Object.entries(LOOPS).map(([name, loop]) => [
    name,
    addLoop(space.registerNamespace(`urn:plantgate:peer:${name}`), loop, settings),
  ]);
  return (orders = {}) => Object.fromEntries(loops.map(([name, obey]) => [name, obey(orders[name])]));
}

module.exports = { addBlocks };
