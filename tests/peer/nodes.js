// The address space: the simulator's tag names for each pump, and on request the oddities of real servers.

const { DataType, DataValue, StatusCode, StatusCodes, Variant, VariantArrayType, standardUnits } = require("node-opcua");

const UNITS = { kPa: standardUnits.kilopascal, Hz: standardUnits.hertz };
const INTEGERS = ["SByte", "Byte", "Int16", "UInt16", "Int32", "UInt32", "Int64", "UInt64"];
const CROWD = 1100; // more children than a client asks for in one answer

function addFolder(namespace, name, parent = namespace.addressSpace.rootFolder.objects) {
  return namespace.addFolder(parent, { browseName: name, nodeId: `s=${name}` });
}

function addVariable(namespace, folder, name, { writable, ...options }) {
  const access = writable ? "CurrentRead | CurrentWrite" : "CurrentRead";
  return namespace.addVariable({
    componentOf: folder,
    browseName: name,
    nodeId: `s=${folder.browseName.name}.${name}`,
    accessLevel: access,
    userAccessLevel: access,
    minimumSamplingInterval: 100,
    ...options,
  });
}

// A tag that shows owner[key]. With `onWrite` a client may set it.
function addTag(namespace, folder, name, type, owner, key, { unit, onWrite } = {}) {
  const value = { get: () => new Variant({ dataType: DataType[type], value: owner[key] }) };
  if (onWrite) {
    value.set = (variant) => {
      owner[key] = variant.value;
      onWrite();
      return StatusCodes.Good;
    };
  }
  const variable = addVariable(namespace, folder, name, { dataType: type, writable: onWrite, value });
  if (unit) {
    namespace.addVariable({
      propertyOf: variable,
      browseName: { name: "EngineeringUnits", namespaceIndex: 0 },
      typeDefinition: "PropertyType",
      dataType: "EUInformation",
      value: { dataType: DataType.ExtensionObject, value: UNITS[unit] },
    });
  }
}

function addPlant(namespace, { dcs, pumps, counts }) {
  const onWrite = () => counts.writes++;
  const onSetpoint = () => (counts.writes++, counts.setpointWrites++);
  addTag(namespace, addFolder(namespace, "DCS"), "Heartbeat", "Int16", dcs, "heartbeat");
  let area;
  for (const [at, pump] of pumps.entries()) {
    // node-opcua takes time in proportion to a folder's size to add a node to it.
    if (at % 25 === 0) area = addFolder(namespace, `Area${at / 25 + 1}`);
    const [sensor, controller, drive] = ["PT", "PIC", "P"].map((kind) => addFolder(namespace, kind + pump.number, area));
    addTag(namespace, sensor, "PV", "Float", pump, "pressure", { unit: "kPa" });
    addTag(namespace, controller, "SP", "Float", pump, "target", { unit: "kPa", onWrite });
    addTag(namespace, drive, "RemoteSP", "Float", pump, "remote", { unit: "Hz", onWrite: onSetpoint });
    addTag(namespace, drive, "WorkingSP", "Float", pump, "working", { unit: "Hz" });
    addTag(namespace, drive, "Request", "Boolean", pump, "request", { onWrite });
    addTag(namespace, drive, "Heartbeat", "Int16", pump, "heartbeat", { onWrite });
    addTag(namespace, drive, "InControl", "Boolean", pump, "inControl");
  }
}

// The first pump's setpoints as a PLC's analog card has them: 0 to 27648 for 0 to 60 Hz.
function addRawCounts(namespace, { pumps: [pump], counts }) {
  const perHz = 27648 / 60;
  const raw = {
    get remote() {
      return Math.round(pump.remote * perHz);
    },
    set remote(count) {
      pump.remote = count / perHz;
      counts.rawSetpoints.push(count);
    },
    get working() {
      return Math.round(pump.working * perHz);
    },
  };
  counts.rawSetpoints = [];
  const drive = namespace.findNode(`s=P${pump.number}`);
  addTag(namespace, drive, "RawSP", "Int16", raw, "remote", { onWrite: () => counts.writes++ });
  addTag(namespace, drive, "RawWorkingSP", "Int16", raw, "working");
}

function addOddities(namespace) {
  const odd = addFolder(namespace, "Odd");
  const add = (name, dataType, value, options = {}) =>
    addVariable(namespace, odd, name, { dataType, writable: true, value, ...options });
  const scalar = (type, value) => ({ dataType: DataType[type], arrayType: VariantArrayType.Scalar, value });
  const withStatus = (status) => ({
    timestamped_get: () => new DataValue({ value: scalar("Float", 1.5), statusCode: StatusCodes[status] ?? status }),
  });

  for (const type of [...INTEGERS, "Float", "Double"]) add(type, type, scalar(type, 0));
  add("Boolean", "Boolean", scalar("Boolean", false));
  add("NaN", "Double", scalar("Double", NaN));
  for (const status of ["GoodLocalOverride", "GoodNoData", "GoodClamped", "UncertainSensorNotAccurate", "BadSensorFailure"]) {
    add(status, "Float", withStatus(status), { writable: false });
  }
  const constant = StatusCode.makeStatusCode(StatusCodes.Good, "InfoTypeDataValue | LimitConstant");
  add("Constant", "Float", withStatus(constant), { writable: false });
  const word = namespace.createDataType({ browseName: "WORD", isAbstract: false, subtypeOf: "UInt16" });
  add("Word", word, scalar("UInt16", 0));
  add("Number", "Number", scalar("Int32", 0));
  add("Text", "String", scalar("String", "12 [red]\u001b[2J"));
  add("Array", "Double", { dataType: DataType.Double, value: new Float64Array(3) }, { valueRank: 1 });
  add("NotForThisUser", "Float", scalar("Float", 0), { userAccessLevel: "CurrentRead" });
  add("Quoted", "Float", scalar("Float", 1), { nodeId: 's="DB1"."SP"' });
  add("Numbered", "Float", scalar("Float", 2), { nodeId: "i=70000" });
  add("Guid", "Float", scalar("Float", 3), { nodeId: "g=09087E75-8E5E-499B-954F-F2A9603DB28A" });
  add("Opaque", "Float", scalar("Float", 4), { nodeId: "b=AQID" });

  const array = (type, value) => ({ dataType: DataType[type], arrayType: VariantArrayType.Array, value });
  add("Floats", "Float", array("Float", [0.5, 1.5, 2.5, 3.5]), { valueRank: 1, arrayDimensions: [4] });
  add("Words", "Int16", array("Int16", [0, 0x0101, -1]), { valueRank: 1 });
  add("Flags", "Boolean", array("Boolean", [false, true]), { valueRank: 1 });
  add("Texts", "String", array("String", ["MAN", "CAS"]), { valueRank: 1 });
  const square = { ...array("Double", [1, 2, 3, 4]), arrayType: VariantArrayType.Matrix, dimensions: [2, 2] };
  add("Matrix", "Double", square, { valueRank: 2, arrayDimensions: [2, 2] });
  add("Mode", "String", scalar("String", "AUT"));
  add("Localized", "LocalizedText", scalar("LocalizedText", { text: "Läuft", locale: "de" }));
  const modes = [{ displayName: "AUTO", value: 16 }, { displayName: "RCAS", value: 64 }];
  add("Sparse", namespace.addEnumerationType({ browseName: "BlockMode", enumeration: modes }), scalar("Int32", 16));
  add("Dense", namespace.addEnumerationType({ browseName: "Run", enumeration: ["Off", "On"] }), scalar("Int32", 1));
  const state = (name) => ({ componentOf: odd, browseName: name, nodeId: `s=Odd.${name}` });
  namespace.addMultiStateDiscrete({ ...state("States"), enumStrings: ["Shut", "Open"], value: 1 });
  namespace.addMultiStateValueDiscrete({ ...state("Valued"), enumValues: { Slow: 2, Fast: 8 }, value: 8 });

  addFolder(namespace, "Circle", odd).addReference({ referenceType: "Organizes", nodeId: odd });
  const crowd = addFolder(namespace, "Crowd");
  for (let at = 0; at < CROWD; at++) namespace.addObject({ organizedBy: crowd, browseName: `Item${at}` });
}

module.exports = { addFolder, addTag, addOddities, addPlant, addRawCounts };
