// One plant behind two server processes, so that one of them can be killed. The other holds the plant.

const { once } = require("node:events");
const { connect, createServer } = require("node:net");
const { createInterface } = require("node:readline");

const SHOW_MS = 20;
const send = (socket, value) => socket.write(`${JSON.stringify(value)}\n`);
const onMessage = (socket, act) =>
  createInterface({ input: socket })
    .on("line", (line) => act(JSON.parse(line)))
    .on("error", () => {}); // the other process was killed

function sharePlant({ dcs, pumps }, port) {
  createServer({ noDelay: true }, (socket) => {
    const showing = setInterval(() => send(socket, { dcs, pumps }), SHOW_MS);
    socket.on("close", () => clearInterval(showing));
    onMessage(socket, ([at, key, value]) => (pumps[at][key] = value));
  }).listen(port, "127.0.0.1");
}

async function borrowPlant(port) {
  const socket = connect({ port, host: "127.0.0.1", noDelay: true });
  let shown;
  await once(
    onMessage(socket, (plant) => (shown = plant)),
    "line",
  );
  const pump = (_, at) =>
    new Proxy({}, { get: (_, key) => shown.pumps[at][key], set: (_, key, value) => (send(socket, [at, key, value]), true) });
  const dcs = new Proxy({}, { get: (_, key) => shown.dcs[key] });
  return { dcs, pumps: shown.pumps.map(pump), counts: { writes: 0, setpointWrites: 0 } };
}

module.exports = { borrowPlant, sharePlant };
