"""`browse`, `cert` and `untie`, as typed."""

import asyncio
import re
import tomllib

import pytest
import tomli_w
from pydantic import TypeAdapter
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.config.nodes import parse_node
from plantgate.config.values import NodeId
from plantgate.opcua.identity import certificate_path
from plantgate.opcua.namespace_pins import save_ties, ties_path
from plantgate.opcua.trust import TrustList, fingerprint, thumbprint
from plantgate_common.problems import ProblemError
from support.machine import free_port
from support.peer import NAMESPACE, PASSWORD, USER

LOGIN = ("--user", USER, "--password-env", "PLC_PASSWORD")


@pytest.fixture
def run(state, monkeypatch):
    monkeypatch.chdir(state.parent)
    monkeypatch.setenv("PLC_PASSWORD", PASSWORD)

    def run(*arguments, fails=False, typed=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=typed)
        assert isinstance(result.exception, ProblemError | SystemExit | None), result.exception
        assert bool(result.exit_code) == fails, (result.output, result.exception)
        return result.output + str(result.exception or "")

    return run


@pytest.fixture
def browse(run, peer, state):
    TrustList(state).pin(peer.endpoint, peer.certificate)
    return lambda *arguments, **options: run("browse", peer.endpoint, *LOGIN, *arguments, **options)


def test_browse_shows_endpoints_and_tags_with_lines_to_paste(browse, peer):
    output = browse("--find", "p101")
    assert re.search(r"Basic256Sha256 +SignAndEncrypt +user name, user certificate", output)
    assert re.search(rf'WorkingSP +Float +Hz +read +40 +node = "nsu={NAMESPACE};s=P101.WorkingSP"', output)
    assert re.search(r"RemoteSP +Float +Hz +read/write", output)
    assert "PT101" not in output
    plant = tomllib.loads(output[output.index("[plants.") :])["plants"]["plc"]
    assert plant == {"endpoint": peer.endpoint, "user": USER, "password_env": "PLC_PASSWORD"}


async def test_every_pasted_line_names_its_node_and_a_cycle_ends(browse, logged_in):
    output = await asyncio.to_thread(browse, "--from", "ns=2;s=Odd")
    assert output.count("Circle") == 1
    assert "12 [red]\\U0000001B[2J" in output
    assert re.search(r"Array +Double\[\]", output)
    assert "1.5 (UncertainSensorNotAccurate)" in output
    nodes = [
        parse_node(TypeAdapter(NodeId).validate_python(tomllib.loads(line)["node"]))
        for line in re.findall(r"node = .*", output)
    ]
    assert {node.kind for node in nodes} == set("sigb")
    assert not [facts for facts in await logged_in().connect(nodes) if facts.cause]


def test_browse_shows_how_to_name_elements_bits_names_and_text(browse):
    output = " ".join(browse("--from", "ns=2;s=Odd").replace(f"nsu={NAMESPACE};s=Odd.", "").split())
    assert re.search(r'Floats Float\[4\] read/write \[0.5, \S+ \S+ ...\] node = { id = "Floats", index = 0 }', output)
    assert re.search(r'Sparse Int32 read/write \d+ "\w+" node = "Sparse" # 16 "AUTO", 64 "RCAS"', output)
    assert re.search(r'Mode String read/write "\w+" node = "Mode"', output)
    assert 'Matrix Double[2,2] read/write node = "Matrix"' in output
    assert 'named like this: node = { id = "SByte", bit = 0 }' in output


def test_browse_follows_continuation_points_up_to_its_bound(browse):
    whole = browse("--from", "ns=2;s=Crowd")
    assert len(set(re.findall(r"Item\d+", whole))) == 1100
    assert "There is more" not in whole
    part = browse("--from", "ns=2;s=Crowd", "--max-nodes", 30)
    assert part.count("Item") == 30
    assert "There is more" in part


def test_browse_says_what_is_wrong_with_a_request(run, browse, peer):
    assert "has no node ns=2;s=Nope" in browse("--from", "ns=2;s=Nope", fails=True)
    assert "--from: 'Odd' is not a node id" in browse("--from", "Odd", fails=True)
    assert "Nothing below it matches" in browse("--from", "ns=2;s=DCS", "--find", "zzz")
    assert "no anonymous login" in run("browse", peer.endpoint, fails=True)
    assert "--password-env: the env" in run("browse", peer.endpoint, "--user", "a", "--password-env", "N0", fails=True)
    assert "--security: 'Basic256' is not" in run("browse", peer.endpoint, "--security", "Basic256", fails=True)
    assert "Give --password-env or" in run("browse", peer.endpoint, "--user", USER, fails=True)
    assert "hunter2" not in run("browse", "opc.tcp://apc:hunter2@127.0.0.1", fails=True)


async def test_an_open_server_is_browsed_unless_security_was_asked_for_or_known(run, simulate, state, peer):
    sim = await simulate()
    output = await asyncio.to_thread(run, "browse", sim.endpoint)
    assert "neither signed nor encrypted" in output
    assert 'node = "nsu=urn:plantgate:sim;s=PT101.PV"' in output
    for asked in (("--security", "best"), LOGIN):
        assert "does not offer" in await asyncio.to_thread(run, "browse", sim.endpoint, *asked, fails=True)
    TrustList(state).pin(sim.endpoint, peer.certificate)
    assert "does not offer" in await asyncio.to_thread(run, "browse", sim.endpoint, fails=True)
    assert (sim.write_count, sim.session_count) == (0, 0)


def test_trust_takes_the_right_fingerprint_or_a_yes(run, peer, state):
    def pinned():
        return TrustList(state).pinned(peer.endpoint)

    assert "Not trusted" in run("cert", "show", peer.endpoint)
    assert "nothing was trusted" in run("cert", "trust", peer.endpoint, "--fingerprint", "ab" * 32, fails=True)
    assert fingerprint(peer.certificate) in run("cert", "trust", peer.endpoint, typed="\n", fails=True)
    assert "with --fingerprint" in run("cert", "trust", peer.endpoint, typed="", fails=True)
    assert pinned() is None
    as_a_plc_shows_it = bytes.fromhex(thumbprint(peer.certificate)).hex(":").upper()
    for arguments, typed in ((("--fingerprint", as_a_plc_shows_it), None), ((), "y\n")):
        run("cert", "trust", peer.endpoint, *arguments, typed=typed)
        assert pinned() == peer.certificate
        assert run("cert", "show", peer.endpoint).endswith("Trusted.\n")
        run("cert", "distrust", peer.endpoint)
        assert pinned() is None


def test_a_site_file_serves_before_it_has_a_loop(run, peer, state):
    site = state.parent / "site.toml"
    plant = f'endpoint = "{peer.endpoint}"\nuser = "{USER}"\npassword_env = "PLC_PASSWORD"\nnamespace = "{NAMESPACE}"'
    site.write_text(f"[plants.a]\n{plant}\n[plants.b]\n")
    assert "Name one of them: a, b." in run("cert", "show", site, fails=True)
    assert "plants.b.endpoint: is missing" in run("cert", "show", site, "--plant", "b", fails=True)
    run("cert", "trust", site, "--plant", "a", "--fingerprint", fingerprint(peer.certificate))
    assert "s=DCS.Heartbeat" in run("browse", site, "--plant", "a", "--from", "s=DCS")

    save_ties(ties_path(state, "a"), {2: "urn:old"})
    assert "Forgot the ties of plant a" in run("untie", site, "a")
    assert not ties_path(state, "a").exists()


def test_make_keeps_a_certificate_and_renew_keeps_the_old_one_beside_it(run, state):
    path = certificate_path(state)
    first = path.read_bytes()
    run("cert", "make")
    assert path.read_bytes() == first
    run("cert", "make", "--renew")
    assert path.read_bytes() != first
    assert [old.read_bytes() for old in path.parent.glob("client-until-*")] == [first]
    assert "not the certificate of an authority" in run("cert", "trust-ca", path, fails=True)


def test_trust_and_browse_reach_each_standby_although_one_server_is_down(run, peer, state):
    down, standby = f"opc.tcp://127.0.0.1:{free_port()}", f"opc.tcp://localhost:{peer.port}"
    plant = {"endpoint": down, "standby_endpoints": [peer.endpoint, standby], "user": USER}
    (state.parent / "site.toml").write_text(
        tomli_w.dumps({"plants": {"dcs": plant | {"password_env": "PLC_PASSWORD"}}})
    )
    output = run(
        "cert", "trust", "site.toml", "--fingerprint", thumbprint(peer.certificate), "--fingerprint", "00", fails=True
    )
    assert f"{down} cannot be reached" in output
    assert TrustList(state).pinned(peer.endpoint) == TrustList(state).pinned(standby) == peer.certificate
    assert run("browse", "site.toml", "--from", f"nsu={NAMESPACE};s=PT101", fails=True).count("s=PT101.PV") == 2
