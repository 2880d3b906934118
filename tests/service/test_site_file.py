import random
import shutil
from functools import reduce

import pytest

from plantgate.config.rules import notes
from plantgate.demo.starter import EXAMPLES, write_starter
from plantgate.service.site_file import load_model, load_site
from plantgate.service.state_folder import state_dir_of
from plantgate_common.problems import ProblemError
from support.sites import pump_site, write_site

GONE = object()
RIG, PUMP = "plants.rig", "loops.pump"
SPEED, PRESSURE, TARGET = f"{PUMP}.outputs.speed", f"{PUMP}.inputs.pressure", f"{PUMP}.inputs.target"
MODEL = {"model": "model.toml", "limits": {"pressure": {"max": 38}}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_site(tmp_path_factory.mktemp("site"), pump_site(interval_s=5)).parent
    shutil.copy(EXAMPLES / "pump-model.toml", folder / "model.toml")
    return folder


def changed(folder, changes, **site):
    document = pump_site(interval_s=5, **site)
    document["plants"]["rig"]["scan_s"] = 1
    for key, value in changes.items():
        *path, last = key.split(".")
        table = reduce(lambda table, step: table.setdefault(step, {}), path, document)
        table.pop(last) if value is GONE else table.update({last: value})
    return write_site(folder, document)


def problems(path):
    with pytest.raises(ProblemError) as caught:
        load_site(path)
    assert all(problem.file and problem.cause and problem.remedy for problem in caught.value.problems)
    return [str(problem) for problem in caught.value.problems]


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"format": 2}, "is in format 2, from a newer plantgate"),
        ({f"{SPEED}.values": [20, 20]}, f"{SPEED}.values: does not hold 2 to 100 different values"),
        ({f"{SPEED}.values": ["on", 1]}, f"{SPEED}.values.0: 'on' does not fit"),
        ({f"{SPEED}.values": [0, 10, 20]}, f"{SPEED}.range: holds fewer than two of the values"),
        ({f"{SPEED}.values": [20, 25, 40]}, f"{SPEED}.max_move: is too small to go from 25 to 40"),
        ({f"{SPEED}.values": [20, 30], f"{SPEED}.deadband": 1}, "deadband: has no meaning for an output with values"),
        ({f"{SPEED}.values": [20, 30], f"{SPEED}.readback_tolerance": 5}, "would take one value for another"),
        ({f"{SPEED}.min_dwell_s": 60}, f"{SPEED}.min_dwell_s: is for a discrete output"),
        ({"format": "1"}, "format: '1' is not a format"),
        ({"plant": {}}, "plant: unknown key"),
        ({"service.listen": "8080"}, "service.listen: '8080' is not an address"),
        ({"service.listen": "0.0.0.0:8080"}, "would cross the network in clear"),
        ({"service.listen": "gateway.plant:8080"}, "would cross the network in clear"),
        ({"service.tls_key": "key.pem"}, "only one of tls_certificate and tls_key"),
        ({f"{RIG}.endpoint": "http://plc"}, f"{RIG}.endpoint: is not an OPC UA address"),
        ({f"{RIG}.security": "Basic128Rsa15"}, "is not a security policy"),
        ({f"{RIG}.heartbeat": GONE}, 'heartbeat = "none"'),
        ({f"{RIG}.stale_after_s": 1}, "less than two scans"),
        ({f"{RIG}.user": "apc"}, "exactly one source for its password"),
        ({f"{RIG}.user_key": "key.pem"}, "only one of user_certificate and user_key"),
        (
            {f"{RIG}.{key}": "x" for key in ("user", "password_env", "user_key", "user_certificate")},
            "both user and user_certificate",
        ),
        ({f"{PUMP}.plant": "rigg"}, "there is no plant 'rigg'. Use one of: rig."),
        ({f"{PUMP}.policy": "policies/none"}, "policies/none"),
        ({f"{PUMP}.interval_s": 10}, "interval_s: is 10 s, but policy pump was made for 5 s"),
        ({f"{PUMP}.max_hold_s": 6}, "less than two intervals"),
        (
            {f"{PUMP}.handshake.heartbeat": {"kind": "refresh"}, f"{SPEED}.node": {"id": "s=Word", "bit": 1}},
            "heartbeat.kind: cannot refresh speed",
        ),
        ({f"{PUMP}.handshake": GONE}, 'handshake = "none"'),
        ({f"{PUMP}.handshake.watchdog_s": 2.9}, "watchdog_s: 2.9 s is less than 3 × scan_s"),
        ({f"{PUMP}.handshake.in_control": "s=P101.Request"}, "which loops.pump.handshake.request writes"),
        ({f"{PUMP}.handshake.commit": "s=P101.Heartbeat"}, "commit: writes s=P101.Heartbeat"),
        ({f"{PUMP}.inputs.speed": {"initial": 1, "unit": "Hz", "valid": [0, 2]}}, "has the name of an input"),
        ({f"{PUMP}.inputs.a b": {"initial": 1, "unit": "Hz", "valid": [0, 2]}}, "not a usable name"),
        ({TARGET: GONE, f"{PUMP}.inputs.pressure.target": GONE}, "inputs: has no target, which policy pump needs"),
        (
            {f"{PUMP}.inputs.pressure.target": "wanted"},
            "'wanted' is not another input of the loop. Name one of target.",
        ),
        ({f"{TARGET}.target": "pressure", f"{PUMP}.inputs.pressure.target": GONE}, "nothing can control it"),
        ({f"{PUMP}.inputs.flow": {"node": "s=F", "unit": "l/s", "valid": [0, 9], "target": "target"}}, "in one unit"),
        ({f"{TARGET}.initial": 50}, "initial: 50 is outside valid"),
        ({f"{TARGET}.node": "s=SP"}, "exactly one of node, initial and formula"),
        ({f"{TARGET}.frozen_after_s": 5}, "is held by the gateway"),
        (
            {f"{PRESSURE}.unit": "bar", f"{PUMP}.inputs.pressure.target": GONE},
            "pressure.unit: is bar, but policy pump expects kPa",
        ),
        ({f"{SPEED}.values": [20, 30], f"{SPEED}.unit": GONE}, "speed.unit: is not given, but policy pump expects Hz"),
        ({f"{PRESSURE}.valid": [60, -2]}, "valid: 60 is not below -2"),
        ({f"{PRESSURE}.trip_below": 50}, "trip_below: is not below trip_above"),
        ({f"{PRESSURE}.trip_abov": 50}, "unknown key. Did you mean trip_above?"),
        ({f"{PRESSURE}.scale": {"raw": [5, 5], "value": [0, 1]}}, "scale.raw: 5 is not below 5"),
        ({f"{SPEED}.range": [60, 15]}, "range: 60 is not below 15"),
        ({f"{SPEED}.max_move": float("nan")}, "max_move: nan does not fit"),
        ({f"{SPEED}.max_move": True}, "max_move: True does not fit"),
        ({f"{SPEED}.max_move": GONE}, "max_move: is missing"),
        ({f"{SPEED}.node": "P101.RemoteSP"}, "is not a node id"),
        ({f"{SPEED}.readback": "s=P101.RemoteSP"}, "is the node that the gateway writes"),
        ({f"{SPEED}.readback_scale": {"raw": [0, 1], "value": [1, 0]}}, "readback_scale.value"),
        ({f"{TARGET}.trip_above": 29}, "initial: 30 is past its trip limit"),
        ({f"{PRESSURE}.node": "PT101.PV"}, "is not a node id"),
        ({f"{SPEED}.readback_tolerance": 10}, "never landed"),
        ({f"{SPEED}.high_limit_node": "s=P101.LowLimit"}, "same node as low_limit_node"),
        ({f"{SPEED}.deadband": 10}, "leaves no move"),
        ({f"{SPEED}.skip_bands": [[30, 41]]}, "too wide to cross"),
        ({f"{SPEED}.skip_bands": [[30, 35], [34, 36]]}, "overlaps"),
        ({f"{SPEED}.skip_bands": [[0, 70]]}, "covers the whole range"),
        ({f"{PUMP}.constraints": MODEL | {"limits": {"pressure": {}}}}, "has no limit"),
        ({f"{PUMP}.constraints": MODEL | {"limits": {"pressure": {"min": 9, "max": 8}}}}, "9 is not below 8"),
        ({f"{PUMP}.constraints": MODEL | {"limits": {"flow": {"max": 8}}}}, "flow"),
        ({f"{PUMP}.constraints": MODEL | {"model": "nothing.toml"}}, "nothing.toml: cannot be read"),
    ],
)
def test_a_mistake_is_told_once_with_its_place_and_remedy(folder, changes, told):
    (problem,) = problems(changed(folder, changes))
    assert told in problem


def test_all_problems_come_at_once(folder):
    changes = {
        "service.lisen": "x",
        f"{RIG}.timeout_s": -1,
        f"{PUMP}.interval_s": 4,
        f"{PUMP}.colour": "red",
        f"{SPEED}.range": [60, 15],
        f"{SPEED}.unit": "rpm",
        "loops.pump2.outputs.speed.node": "nsu=urn:plantgate:sim;s=P101.RemoteSP",
    }
    told = problems(changed(folder, changes, pumps=2))
    keys = {*changes} - {"loops.pump2.outputs.speed.node"} | {"loops.pump2.outputs.speed"}
    assert {problem.split(": ")[1] for problem in told} == keys
    assert all(problem.startswith(str(folder / "site.toml")) for problem in told)


def test_a_copied_loop_that_still_reads_back_the_first_is_refused(folder):
    changes = {
        "loops.pump2.outputs.speed.readback": "s=P101.WorkingSP",
        "loops.pump2.handshake.in_control": "s=P101.InControl",
    }
    assert ["relies on s=P101" in problem for problem in problems(changed(folder, changes, pumps=2))] == [True, True]


def test_what_is_allowed_but_doubtful_is_noted(folder):
    assert list(notes(load_site(changed(folder, {f"{RIG}.scan_s": 0.1})).site)) == []
    changes = {
        f"{RIG}.scan_s": 2,
        f"{RIG}.stale_after_s": 6,
        f"{PUMP}.handshake": "none",
        f"{PRESSURE}.trip_above": 440,
    }
    handshake, interval, limit = notes(load_site(changed(folder, changes)).site)
    assert ("no handshake" in handshake, "every 6 s" in interval, "no valid reading" in limit) == (True, True, True)


def test_a_model_in_other_units_is_refused(folder):
    text = (folder / "model.toml").read_text(encoding="utf-8")
    (folder / "bar.toml").write_text(text.replace('"kPa"', '"bar"').replace('"Hz"', '"HZ"'), encoding="utf-8")
    (problem,) = problems(changed(folder, {f"{PUMP}.constraints": MODEL | {"model": "bar.toml"}}))
    assert "has pressure in bar, but the loop has it in kPa" in problem


def test_a_node_needs_a_namespace(folder):
    told = problems(changed(folder, {f"{RIG}.namespace": GONE, f"{PRESSURE}.node": "ns=2;s=PV"}))
    assert all("has no namespace" in problem for problem in told)
    assert len(told) == 11


def test_a_password_in_the_site_file_is_refused_and_not_repeated(folder):
    for changes in ({f"{RIG}.password": "hunter2"}, {f"{RIG}.endpoint": "opc.tcp://apc:hunter2@plc"}):
        (problem,) = problems(changed(folder, changes))
        assert "password" in problem
        assert "hunter2" not in problem


def test_words_are_read_as_people_type_them(folder):
    changes = {
        "service.listen": "[::1]:80",
        f"{RIG}.endpoint": " OPC.TCP://plc/ua ",
        f"{RIG}.security": "aes256-sha256-rsapss",
        f"{RIG}.heartbeat": "None",
        f"{PUMP}.handshake": "NONE",
        f"{PUMP}.constraints": MODEL,
    }
    path = changed(folder, changes)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = load_site(path)
    rig = loaded.site.plants["rig"]
    assert (rig.endpoint, rig.security, rig.heartbeat) == ("opc.tcp://plc:4840/ua", "Aes256_Sha256_RsaPss", None)
    assert (loaded.site.loops["pump"].handshake, loaded.site.service.host, loaded.site.service.port) == (
        None,
        "::1",
        80,
    )
    assert loaded.models["pump"].period_s == 5


def test_the_link_is_secured_unless_the_file_says_otherwise(folder):
    assert load_site(changed(folder, {f"{RIG}.security": GONE})).site.plants["rig"].security == "best"


@pytest.mark.parametrize("content", [b"", b"[plants", b"\xff\xfe[\x00", b"loops = 3", b"a = " + b"[" * 5000])
def test_a_file_that_is_no_site_file_gets_a_clear_error(tmp_path, content):
    (tmp_path / "site.toml").write_bytes(content)
    assert problems(tmp_path / "site.toml")
    with pytest.raises(ProblemError):
        state_dir_of(tmp_path / "site.toml")


def test_no_wrong_value_anywhere_gives_a_traceback(folder):
    def keys(table, prefix=""):
        for key, value in table.items():
            yield prefix + key
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) else ()

    dice, refused = random.Random(1), 0
    for key in keys(pump_site()):
        for value in dice.sample([GONE, "", "x\0", -1, 1e308, True, [], [[]], [1, 2, 3], {}, {"a": 1}], 3):
            try:
                document = changed(folder, {key: value})
                load_site(document)
            except ProblemError:
                refused += 1
    assert refused > 100


def template(folder, each, name="pump{n}"):
    path = write_starter(folder)
    text = path.read_text().replace("P101.", "P{n}.").replace("[loops.pump", f'[loops."{name}"')
    path.write_text(text.replace('plant = "rig"', f'plant = "rig"\neach = {each}').replace("= 44 ", '= "{limit}" '))
    return path


def test_one_table_stands_for_many_like_loops_that_share_one_policy(tmp_path):
    loaded = load_site(template(tmp_path, "{ n = { start = 8, stop = 10 }, limit = [44, 45, 46.5] }", "pump{n:03}"))
    assert list(loaded.site.loops) == ["pump008", "pump009", "pump010"]
    last = loaded.site.loops["pump010"]
    assert (last.outputs["speed"].node, last.inputs["pressure"].trip_above) == ("s=P10.RemoteSP", 46.5)
    assert len({id(policy) for policy in loaded.policies.values()}) == 1


@pytest.mark.parametrize(
    ("each", "name", "told"),
    [
        ("3", "p{n}", "not a table of placeholders"),
        ("{ n = [1, 2], limit = [44] }", "p{n}", "different lengths"),
        ("{ n = [1, 2] }", "p{n}", "no value for {limit}"),
        ("{ n = { start = 1, stop = 99999999999 } }", "p{n}", "1 to 20,000 values"),
        ("{ n = [1, 2], limit = [44, 44] }", "p", "a second loop the name p"),
    ],
)
def test_a_wrong_template_is_told(tmp_path, each, name, told):
    (problem,) = problems(template(tmp_path, each, name))
    assert told in problem


def test_the_starter_site_loads_and_is_never_written_over(tmp_path):
    path = write_starter(tmp_path)
    assert (list(load_site(path).site.loops), state_dir_of(path)) == (["pump"], tmp_path / "state")
    path.write_text("mine")
    with pytest.raises(ProblemError, match="already exists"):
        write_starter(tmp_path)
    assert path.read_text() == "mine"


def test_a_model_of_a_newer_format_is_refused_for_that_alone(tmp_path):
    (tmp_path / "model.toml").write_text("format = 3\nloads = 1")
    with pytest.raises(ProblemError, match="from a newer plantgate") as refusal:
        load_model(tmp_path / "model.toml")
    assert len(refusal.value.problems) == 1
