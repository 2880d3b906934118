"""`policy refine`, from real journals of simulated operation. benchmarks/learning.py has the trials at full size."""

import math
import runpy
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.core.records import Verdict, Written
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.refine.evidence import evidence_of
from plantgate.design.refine.steps import Transition, steps_of
from plantgate.design.refine.update import semi_markov, updated_table
from plantgate.runtime.journal_reading import Cause, DamagedRecordError, StoredDecision
from plantgate.runtime.policy_folders import PolicyFolders
from plantgate.runtime.recording import facts_of, summary_of
from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from plantgate_policies.qtable import QTable
from plantgate_sim.pump import Pump
from support.machine import ROOT
from support.policies import ERROR, SAMPLES, SPEED, edit_manifest, rows_choosing, table_policy
from support.sites import pump_site, write_site

bench = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/learning.py")))
MOVES = [-2, -1, 0, 1, 2]


def site_with_history(folder, hours, gain=2):
    loop = bench.pump_loop(gain, seed=0)
    bench.write_journal(folder / "state", loop, bench.first_hours(hours, bench.operated(loop, 0, stands_for=15)))
    return write_site(folder, pump_site(interval_s=5))


def command(site, *options, loop="pump"):
    words = ["policy", "refine", site, loop, "--out", site.parent / "policies/refined", *options]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def stored(loop, beats):
    setup, made = summary_of(loop.setup), [(beat.time_s, beat.record) for beat in beats]
    facts = [(at, facts_of(record.state, record.scan, record.decision)) for at, record in made]
    return [StoredDecision(0, at, setup, each, None, Written.OK, "", True) for at, each in facts]


def small_table(*choices):
    """Over errors of -2, 0 and 2 kPa."""
    keys = {"discount": 0.9, "reward": {"squared": {"error": 1}, "move": {"speed": 0.1}}}
    q = rows_choosing(MOVES, *choices)
    return table_policy(q, [ERROR | {"grid": [-2, 0, 2]}], [SPEED | {"values": MOVES}], **keys)


def step(error, move_hz, error_after, intervals=1.0):
    before = {"pressure": 20 + error, "target": 20, "speed": 40}
    after = {"pressure": 20 + error_after, "target": 20, "speed": 40 + move_hz}
    return Transition(before, after, (error,), (error_after,), intervals)


def refined_table(policy, steps):
    q = updated_table(policy, policy.rule, 0.9, evidence_of(steps, policy.manifest, policy.rule)).q
    return QTable(policy.manifest, q)


def actions(table):
    return table.choices[table.best_column, 0].tolist()


def test_a_table_refined_on_a_stronger_pump_does_better_on_seeds_it_never_saw(tmp_path):
    site = site_with_history(tmp_path, hours=6)
    said = command(site)
    assert "4,319 usable steps over 6.0 h" in said
    assert "Nothing was activated" in said
    challenger = PolicyFolders(site).load("pump", bench.SPEC, "refined")
    assert len(challenger.known_observations) > 100
    assert load_policy(tmp_path / "policies/pump").digest == bench.POLICY.digest
    original, refined = (bench.iae(policy, 2, [1000], hours=2) for policy in (bench.POLICY, challenger))
    assert refined < 0.93 * original
    with pytest.raises(ProblemError, match="already exists"):
        command(site)


def test_too_little_history_is_refused_and_nothing_is_written(tmp_path):
    site = site_with_history(tmp_path, hours=1)
    with pytest.raises(ProblemError, match=r"too little evidence: the journal holds 360 usable steps over 0\.5 h"):
        command(site, "--hours=0.5")
    assert not (tmp_path / "policies/refined").exists()


def test_a_long_history_at_rest_is_no_evidence(tmp_path):
    loop = ClosedLoop(bench.SPEC, bench.POLICY, Pump(noise=False), {"target": 17.5})
    bench.write_journal(tmp_path / "state", loop, islice(loop, 600))
    with pytest.raises(ProblemError, match="no row has 5 steps for its action and another"):
        command(write_site(tmp_path, pump_site(interval_s=5)))


def test_what_cannot_be_refined_is_named(tmp_path):
    site = site_with_history(tmp_path, hours=0.01)
    with pytest.raises(ProblemError, match="has no loop 'fan'"):
        command(site, loop="fan")
    with pytest.raises(ProblemError, match="only a Q-table"):
        command(site, "--policy", SAMPLES / "dqn")
    edit_manifest(tmp_path / "policies/pump", r"^reward = .*\n", "")
    with pytest.raises(ProblemError, match="reward: is missing"):
        command(site)


def test_a_step_holds_the_move_that_the_limits_let_through():
    speed = bench.SPEC.outputs["speed"].model_copy(update={"max_move": 2})
    spec = bench.SPEC.model_copy(update={"outputs": {"speed": speed}})
    loop = ClosedLoop(spec, bench.POLICY, Pump(), {"target": 35})
    records = stored(loop, islice(loop, 2))
    (only,) = steps_of(records, bench.POLICY, Counter())
    assert records[0].facts.proposal.actions == (10,)
    assert only.after["speed"] - only.before["speed"] == 2


def test_in_advisory_only_approved_moves_count_and_steps_are_uneven():
    loop = bench.pump_loop(1, seed=0)
    beats = list(islice(bench.advised(loop, 0), 400))
    steps = list(steps_of(stored(loop, beats), bench.POLICY, Counter()))
    moved = [found for found in steps if found.after["speed"] != found.before["speed"]]
    assert len(moved) == sum(beat.decision.verdict is Verdict.APPROVED for beat in beats[:-1]) > 10
    assert all(1 < found.intervals < 1.4 for found in moved)


def held(item):
    return item._replace(facts=structs.replace(item.facts, hold=Cause("policy_error")))


def in_shadow(item):
    return item._replace(facts=structs.replace(item.facts, mode="shadow"))


def at_another_interval(item):
    return item._replace(setup=structs.replace(item.setup, interval_s=1, logic="another"))


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (held, "held or tripped"),
        (in_shadow, "not in control"),
        (at_another_interval, "made with other units, names or interval"),
        (lambda item: item._replace(intact=False), "damaged"),
        (lambda item: DamagedRecordError(item.id, "truncated"), "damaged"),
        (lambda item: item._replace(written=None), "write not confirmed"),
    ],
)
def test_no_step_touches_a_flawed_record(spoil, why):
    loop, skipped = bench.pump_loop(1, seed=0), Counter()
    records = stored(loop, islice(loop, 5))
    records[2] = spoil(records[2])
    assert [found.intervals for found in steps_of(records, bench.POLICY, skipped)] == [1, 1]
    assert skipped == {why: 1}


def test_no_step_crosses_bad_data_or_follows_the_trip_that_it_causes():
    loop, skipped = bench.pump_loop(1, seed=0), Counter()
    beats = list(islice(loop, 3))
    loop.held["target"] = math.nan
    beats += islice(loop, 3)
    loop.held["target"] = 15
    beats += islice(loop, 4)
    assert len(list(steps_of(stored(loop, beats), bench.POLICY, skipped))) == 2
    assert skipped == {"held or tripped": 3, "not in control": 4}


def test_eq_52_is_the_plain_update_for_one_interval_and_adds_up_for_three():
    weight, carried = semi_markov(np.array([1.0, 3.0]), 0.9)
    assert weight == pytest.approx([1, 1 + 0.9 + 0.81])
    assert carried == pytest.approx([0.9, 0.729])


def test_an_error_costs_for_the_whole_of_a_long_step_and_the_move_once():
    policy = small_table(1, 0, -1)
    table = refined_table(policy, [step(-2, 1, 2, intervals=3), step(0, 0, -9)] * 5)
    assert table.q[0, MOVES.index(1)] == pytest.approx(-4 * 2.71 - 0.1 + 0.729 * policy.rule.best_value[2])


def test_an_action_takes_over_a_row_only_on_evidence():
    policy = small_table(2, 0, -2)
    overshoots = [step(-2, 2, 1), step(2, -2, -1), step(0, 0, 0)] * 10
    assert actions(refined_table(policy, overshoots)) == [2, 0, -2]
    assert actions(refined_table(policy, overshoots + [step(0, 1, 2)] * 4)) == [2, 0, -2]
    assert actions(refined_table(policy, overshoots + [step(0, 1, 2)] * 5)) == [1, 0, -2]


def test_an_untrained_row_stays_untrained():
    table = refined_table(small_table(None, 0, -1), [step(-2, 1, 0), step(2, -1, 0), step(0, 0, 0)] * 10)
    assert table.trained.tolist() == [False, True, True]


def test_a_row_that_mostly_answers_noise_gets_no_bolder_action():
    policy, steps = small_table(1, 0, -1), [step(-2, 1, -1), step(-2, 2, 0), step(0, 0, 0)] * 10
    assert actions(refined_table(policy, steps))[0] == 2
    assert actions(refined_table(policy, steps + [step(-0.5, 0, -0.5)] * 200))[0] == 1


def test_a_row_that_mostly_answers_noise_gets_no_dead_band():
    policy, steps = small_table(1, 0, -1), [step(-2, 1, 2.5), step(2, -1, -2.5), step(0, 0, 0)] * 10
    assert actions(refined_table(policy, steps))[0] == 0
    assert actions(refined_table(policy, steps + [step(-0.5, 0, -0.5)] * 200))[0] == 1


def test_steps_count_at_other_errors_only_where_the_measurement_follows_the_moves():
    policy = small_table(1, 0, -1)

    def shared_over(steps):
        return evidence_of(steps, policy.manifest, policy.rule).shared_over

    assert shared_over([step(-2, 1, 0), step(2, -1, 0)]) == "error"
    assert shared_over([step(-2, 1, 0), step(2, 1, 0)]) == ""
