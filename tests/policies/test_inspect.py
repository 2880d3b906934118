import html
import re
from pathlib import Path

import pytest

from plantgate.charts.figure import Axis, Chart, Curve, Figure
from plantgate.design.inspect.findings import OutputLimits, findings_of
from plantgate.design.inspect.report import report_sections
from plantgate.html_report import Notice, Section, Table, render_report
from plantgate_common.problems import ProblemError
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.saving import build_policy
from support.policies import ERROR, PRESSURE, SAMPLES, SPEED, copy_policy, document, rows_choosing, table_policy

MOVES = list(range(-3, 4))
SITE = """
[plants.rig]
endpoint = "opc.tcp://127.0.0.1:4840"
security = "none"
namespace = "urn:plantgate:sim"
scan_s = 1
heartbeat = "s=DCS.Heartbeat"

[loops.pump]
plant = "rig"
policy = "pump"
interval_s = 5
handshake = "none"
inputs.pressure = { node = "s=PT101.PV", unit = "kPa", valid = [-2, 60] }
inputs.target = { node = "s=PIC101.SP", unit = "kPa", valid = [0, 45] }
outputs.speed = { node = "s=P101.RemoteSP", readback = "s=P101.WorkingSP", unit = "Hz", range = [15, 60], max_move = 4 }
"""


def by_topic(policy, limits=()):
    return {finding.topic: finding for finding in findings_of(policy, limits)}


def over_error(q, **action):
    return table_policy(q, [{**ERROR, "grid": [-2, -1, 0, 1, 2]}], [{**SPEED, "values": MOVES, **action}])


@pytest.mark.long
def test_both_defects_of_the_papers_table_5_are_flagged(policy_command):
    policy_command("train", "--recipe", "paper-two-state", "--selection", "interpolated", "--out", "paper")
    summary = policy_command("inspect", "paper").stdout
    assert int(re.search(r"Untrained rows: (\d+) of 205 rows", summary)[1]) > 70
    assert "Dead band: No move is proposed while error is off by up to 1 kPa" in summary
    page = Path("paper-inspection.html").read_text(encoding="utf-8")
    assert '"cells":[[' in html.unescape(page)
    assert "<h2>Dead band</h2>" in page
    assert "<script src" not in page


def test_the_bundled_policy_has_only_untrained_rows_that_its_targets_never_reach():
    (finding,) = findings_of(load_policy(PUMP))
    assert finding.places == [
        "pressure up to 10, error 10 through 20",
        "pressure 10 to 20, error 18 through 20",
        "pressure above 30, error -20 through -14",
    ]


def test_a_sound_table_has_no_finding_but_its_lack_of_known_answers():
    assert list(by_topic(over_error(rows_choosing(MOVES, 2, 1, 0, -1, -2)))) == ["No known answers"]


@pytest.mark.parametrize(
    ("moves", "summary"),
    [((1, 1, 1, 1, 1), "speed is 1 Hz whatever the policy observes"), ((3, 3, 3, -3, -3), "speed is saturated")],
)
def test_a_flat_policy_is_a_finding(moves, summary):
    observations = [{**ERROR, "edges": [-2, -1, 1, 2]}]
    policy = table_policy(rows_choosing(MOVES, *moves), observations, [{**SPEED, "values": MOVES}])
    assert summary in by_topic(policy)["Flat"].summary


def test_a_dead_band_is_given_with_its_ends():
    assert by_topic(over_error(rows_choosing(MOVES, 2, 0, 0, 0, -2)))["Dead band"].places == ["error -1 to 1 kPa"]


def test_a_cliff_names_both_states():
    finding = by_topic(over_error(rows_choosing(MOVES, 2, 1, 0, -1, 3)))["Cliffs"]
    assert finding.places == ["-1 Hz at error 1 beside +3 Hz at error 2"]


def test_an_untried_action_that_wins_its_row_is_flagged():
    q = rows_choosing(MOVES, 2, 1, 0, -1, -2)
    q[4][0] = 0
    finding = by_topic(over_error(q))["Untried actions"]
    assert "outranks every tried one" in finding.summary
    assert finding.places == ["error 2"]


def test_a_policy_that_rests_away_from_zero_has_an_offset():
    policy = build_policy(document("linear", [{**ERROR, "trained": [-5, 5]}], [{**SPEED, "u0": 0.33}], gain=[[1]]))
    assert by_topic(policy)["Offset"].places == ["error 0.33 kPa"]


@pytest.mark.parametrize(
    ("kind", "limits", "text"),
    [
        ("delta", OutputLimits("pump", "speed", (15, 60), 1), "In 40.0% of states, speed is beyond the max_move of 1"),
        ("absolute", OutputLimits("pump", "speed", (-1, 9), 1), "In 20.0% of states, speed is beyond the range of -1"),
    ],
)
def test_proposals_beyond_the_sites_limits_are_counted(kind, limits, text):
    policy = over_error(rows_choosing(MOVES, 2, 1, 0, -1, -2), type=kind)
    assert text in by_topic(policy, [limits])["Beyond the site's limits"].summary
    assert "Beyond the site's limits" not in by_topic(policy, [limits._replace(range=(-2, 2), max_move=2)])


def test_a_move_the_wrong_way_is_found_even_if_the_policy_is_right_at_zero():
    assert by_topic(over_error(rows_choosing(MOVES, 2, 1, 0, -1, 1)))["Offset"].places == ["error 1.5 kPa"]


def test_the_limits_come_from_the_sites_loops(policy_command):
    Path("site.toml").write_text(SITE)
    copy_policy(Path("pump"))
    summary = policy_command("inspect", PUMP, "--site", "site.toml").stdout
    assert "beyond the max_move of 4 Hz: the policy proposes -10 to 10 Hz.\n    loop pump" in summary
    with pytest.raises(ProblemError, match="has no loop named tank with the policy's outputs"):
        policy_command("inspect", PUMP, "--site", "site.toml", "--loop", "tank")


def test_a_network_is_swept():
    findings = by_topic(load_policy(SAMPLES / "dqn"))
    assert {"Dead band", "No trained range"} <= set(findings)


@pytest.mark.parametrize(
    "keys",
    [
        document("pid", [ERROR], [SPEED], ki=-0.5, kp=-0.1, kd=-0.1),
        document("linear", [PRESSURE], [SPEED, {**SPEED, "output": "valve"}], gain=[[1], [2]]),
        document("linear", [{**ERROR, "name": f"e{n}", "lag": n} for n in range(6)], [SPEED], gain=[[0.1] * 6]),
    ],
)
def test_policies_of_other_shapes_get_a_map_and_no_false_alarm(keys):
    policy = build_policy(keys)
    assert findings_of(policy) == []
    assert any(isinstance(part, Figure) for section in report_sections(policy, []) for part in section.parts)


def test_a_report_replaces_only_an_earlier_report(policy_command):
    for _ in range(2):
        policy_command("inspect", PUMP, "--out", "report.html")
    Path("notes.html").write_text("mine")
    with pytest.raises(ProblemError, match="exists and is not a report"):
        policy_command("inspect", PUMP, "--out", "notes.html")
    assert Path("notes.html").read_text() == "mine"


def test_users_text_stays_text_in_a_report():
    text = "</script><b>bold</b>"
    figure = Figure([[Chart(Axis(), Axis(), [Curve(text, [1], [1])], text)]])
    page = render_report(text, [Section(text, [text, Notice(text), Table([text], [[text]]), figure])], text)
    assert "<b>bold" not in page
    assert page.count("&lt;/script&gt;&lt;b&gt;bold") == 10
