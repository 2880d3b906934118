// An OPC UA server on node-opcua, on loopback. tests/support/peer.py starts it.
//
// It prints one line of JSON when it listens, answers each line of JSON on stdin with one, and ends when stdin does:
//   {}                    the counts of writes and sessions, and the first pump
//   {"target": 35}        sets every pump's target first
//   {"trust": "a.der"}    trusts that client certificate first
//   {"trustUser": ...}    the same for a user's certificate
//   {"blocks": {"rcas": {"takeOver": true}}}    with --blocks, gives the orders that blocks.js lists first

const { readFileSync } = require("node:fs");
const { join } = require("node:path");
const { createInterface } = require("node:readline");
const { parseArgs } = require("node:util");

console.log = console.error; // node-opcua logs there, and stdout is for answers
const opcua = require("node-opcua");
const { addBlocks } = require("./blocks");
const { addOddities, addPlant, addRawCounts } = require("./nodes");
const { Pump } = require("./plant");
const { borrowPlant, sharePlant } = require("./sharing");

const SCAN_MS = 20;
const text = (fallback) => ({ type: "string", default: fallback });
const flag = { type: "boolean", default: false };
const { values: options } = parseArgs({
  options: {
    pki: { type: "string" }, // the folder for certificates
    port: text("0"),
    user: { type: "string" }, // encrypted endpoints only, for this user, with the password in PEER_PASSWORD
    policies: text("Basic256Sha256,Aes128_Sha256_RsaOaep,Aes256_Sha256_RsaPss"), // with --user; may include None
    pumps: text("1"), // P101, P102 and so on
    blocks: flag, // a loop behind each vendor's kind of block, in namespaces of their own
    vary: flag, // each target swings for ever, so that every decision moves
    "time-scale": text("1"),
    "watchdog-s": text("5"), // Infinity for a DCS that has none
    "max-operations": text("10000"),
    "max-sessions": text("100"),
    "channel-lifetime-s": text("3600"),
    "shift-namespace": flag, // the tags move from index 2 to 3, and a working copy sits at 2
    pairs: flag, // each pump of the second half goes by the handshake of its partner in the first
    jitter: text("0"), // how much the pressures wander, in kPa
    "raw-counts": flag, // the first pump has Int16 setpoints too, and each write to one is listed
    "share-plant": { type: "string" }, // a port, at which another of these servers can get at this one's plant
    "borrow-plant": { type: "string" }, // that port: serve the other's plant, as the second half of a pair
    oddities: flag, // every type, status and kind of id, a cycle and a very large folder
  },
});

const answer = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

const settings = { watchdogS: +options["watchdog-s"], timeScale: +options["time-scale"], vary: options.vary };
settings.jitter = +options.jitter;

function makePlant() {
  const pumps = Array.from({ length: +options.pumps }, (_, at) => new Pump(101 + at, settings));
  if (options.pairs) pumps.forEach((pump, at) => (pump.leader = pumps[at - pumps.length / 2]));
  const dcs = { heartbeat: 0 };
  let lastS = performance.now() / 1000;
  setInterval(() => {
    const nowS = performance.now() / 1000;
    for (const pump of pumps) pump.scan(nowS, nowS - lastS);
    dcs.heartbeat = (dcs.heartbeat + 1) % 32768;
    lastS = nowS;
  }, SCAN_MS);
  return { dcs, pumps, counts: { writes: 0, setpointWrites: 0 } };
}

function makeServer() {
  const trustList = (name) =>
    new opcua.OPCUACertificateManager({
      rootFolder: join(options.pki, name),
      automaticallyAcceptUnknownCertificate: false,
    });
  const policies = options.user ? options.policies.split(",") : ["None"];
  const modes = new Set(policies.map((policy) => (policy === "None" ? "None" : "SignAndEncrypt")));
  const limit = +options["max-operations"];
  return new opcua.OPCUAServer({
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    port: +options.port,
    registerServerMethod: opcua.RegisterServerMethod.HIDDEN,
    serverInfo: { applicationUri: "urn:plantgate:peer:server", applicationName: { text: "plantgate test peer" } },
    serverCertificateManager: trustList("applications"),
    userCertificateManager: trustList("users"),
    securityPolicies: policies.map((policy) => opcua.SecurityPolicy[policy]),
    securityModes: [...modes].map((mode) => opcua.MessageSecurityMode[mode]),
    allowAnonymous: !options.user,
    userManager: { isValidUser: (user, password) => user === options.user && password === process.env.PEER_PASSWORD },
    defaultSecureTokenLifetime: 1000 * options["channel-lifetime-s"],
    maxConnectionsPerEndpoint: 1000,
    serverCapabilities: {
      maxSessions: +options["max-sessions"],
      operationLimits: {
        maxNodesPerRead: limit,
        maxNodesPerWrite: limit,
        maxNodesPerBrowse: limit,
        maxNodesPerTranslateBrowsePathsToNodeIds: limit,
      },
    },
  });
}

async function main() {
  const server = makeServer();
  await server.initialize();
  const space = server.engine.addressSpace;
  const plant = options["borrow-plant"] ? await borrowPlant(+options["borrow-plant"]) : makePlant();
  if (options["share-plant"]) sharePlant(plant, +options["share-plant"]);
  const decoy = options["shift-namespace"] ? makePlant() : null;
  if (decoy) addPlant(space.registerNamespace("urn:plantgate:decoy"), decoy);
  const namespace = space.registerNamespace("urn:plantgate:peer");
  addPlant(namespace, plant);
  if (options["raw-counts"]) addRawCounts(namespace, plant);
  if (options.oddities) addOddities(namespace);
  const orderBlocks = options.blocks ? addBlocks(space, settings) : null;
  await server.start();
  answer({ port: server.endpoints[0].port, certificate: server.getCertificate().toString("base64") });

  for await (const line of createInterface({ input: process.stdin })) {
    const { blocks, target, trust, trustUser } = JSON.parse(line);
    if (target !== undefined) for (const pump of plant.pumps) pump.target = target;
    if (trust) await server.serverCertificateManager.trustCertificate(readFileSync(trust));
    if (trustUser) await server.userCertificateManager.trustCertificate(readFileSync(trustUser));
    answer({
      ...plant.counts,
      decoyWrites: decoy?.counts.writes ?? 0,
      sessions: server.currentSessionCount,
      policies: server.getChannels().map((channel) => channel.securityPolicy.split("#")[1]),
      pumpsInControl: plant.pumps.filter((pump) => pump.inControl).length,
      pump: plant.pumps[0],
      blocks: orderBlocks?.(blocks),
    });
  }
}

main().then(
  () => process.exit(0),
  (error) => (console.error(error), process.exit(1)),
);
