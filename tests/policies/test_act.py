from pathlib import Path

import numpy as np
import pytest

from plantgate_common.problems import ProblemError
from plantgate_policies.bundled import PUMP
from plantgate_policies.saving import save_policy
from support.policies import ERROR, SAMPLES, SPEED, document


@pytest.fixture
def act(policy_command):
    def run(text, policy=PUMP):
        Path("rows.csv").write_bytes(text.encode())
        return policy_command("act", policy, "rows.csv")

    return run


@pytest.mark.parametrize("name", ["ppo", "dqn", "lstm"])
def test_act_repeats_a_samples_expected_file(policy_command, name):
    header, *rows = policy_command("act", SAMPLES / name, SAMPLES / name / "expected.csv").stdout.splitlines()
    expected = np.loadtxt(SAMPLES / name / "expected.csv", delimiter=",", skiprows=1)[:, 2]
    assert header == "speed"
    np.testing.assert_allclose(np.array(rows, float), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "text",
    [
        "error,pressure\n1.5,25\n-0.5,25.5\n",
        "pressure,error\n25,1.5\n25.5,-0.5",
        "pressure,target\n25,23.5\n25.5,26\n",
        "\ufeffError;Pressure\r\n1,5;25\r\n\r\n;\r\n-0,5;25,5\r\n",
        "sep=;\nerror;pressure\n1,5;25\n−0,5;25,5\n",
        'error,pressure\n"1,5",25\n"-0,5","25,5"\n',
        "error\tpressure\n1.5\t25\n-0.5\t25.5\n",
        "# error pressure\n1.5e0   25\n-5e-1 25.5\n",
        "error,pressure\nkPa,[kPa]\n1.5,25\n-0.5,25.5\n",
        "1.5 25\n-0.5 25.5\n",
        ",time,error (kPa),pressure [kPa]\n0,1 May 08:00,1.5,25\n1,1 May 08:05,-0.5,25.5\n",
        "Log of error and pressure in May\n\nerror, pressure,\n1.5, 25,\n-0.5, 25.5,\n",
    ],
)
def test_observations_give_the_same_actions_however_they_were_saved(act, text):
    assert act(text).stdout == "speed\n-0.75\n0.25\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("error,presure\n1,25\n", "has no column pressure .found: error, presure"),
        ("a,b\n1,25\n", "Begin it with: error,pressure"),
        ("error,pressure,error\n1,25,2\n", "has 2 columns named error"),
        ("error,pressure\n1,5,25,5\n", "line 2: has 4 cells, and the header has 2"),
        ("error,pressure\n1,Bad\n", "line 2: 'Bad' in column 2 is not a number"),
        ("error,pressure (bar)\n1,0.25\n", "pressure is in bar, and the policy's is in kPa"),
        ('error,pressure\n1,"1,025"\n', "decimals or thousands"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(act, text, message):
    with pytest.raises(ProblemError, match=message):
        act(text)


def test_a_row_with_no_action_keeps_its_place_and_says_why(act):
    result = act("error,pressure\n20,5\n,25\n0,25\n")
    assert result.stdout == 'speed\n""\n""\n0\n'
    assert "line 2: no action: the table was never trained" in result.stderr
    assert "line 3: no action: error is nan" in result.stderr


def test_history_comes_from_earlier_rows_unless_it_has_columns_of_its_own(act):
    save_policy(Path("pi"), document("pid", [ERROR], [SPEED], ki=1, kp=10))
    assert act("error\n1\n1,5\n1\n", "pi").stdout == 'speed\n""\n6.5\n-4\n'
    assert act("pressure,target\n21,20\n21.5,20\n21,20\n", "pi").stdout == 'speed\n""\n6.5\n-4\n'
    assert act("error,error_change\n1.5,0.5\n", "pi").stdout == "speed\n6.5\n"


def test_an_observation_may_share_its_name_with_the_output_that_it_reads_back(act):
    observation = {"name": "speed", "readback": "speed", "unit": "Hz"}
    save_policy(Path("ease"), document("linear", [observation], [SPEED], gain=[[0.5]]))
    assert act("speed,speed\n40,999\n", "ease").stdout == "speed\n-20\n"


def test_a_difference_taken_the_other_way_round_is_refused(act):
    assert act("error,pressure,target\n1.5,25,23.5\n").stdout == "speed\n-0.75\n"
    with pytest.raises(ProblemError, match="error is target - pressure here"):
        act("error,pressure,target\n-1.5,25,23.5\n")


@pytest.mark.parametrize("header", ["error ({})", "error\n{}"])
def test_a_column_in_millipascals_is_refused_for_a_policy_in_megapascals(act, header):
    save_policy(Path("mega"), document("linear", [{**ERROR, "unit": "MPa"}], [SPEED], gain=[[0.5]]))
    assert act(header.format("MPA") + "\n4\n", "mega").stdout == "speed\n-2\n"
    with pytest.raises(ProblemError, match="mPa"):
        act(header.format("mPa") + "\n4\n", "mega")
