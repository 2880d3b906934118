import pytest

from plantgate.service.site_file import load_site
from plantgate_common.problems import ProblemError
from support.sites import pump_site, write_site

BASE = {"unit": "kPa", "valid": [0, 50]}
READ = BASE | {"node": "s=Other"}
KEPT = READ | {"on_bad": {"keep_last_s": 5}}


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"a": BASE | {"formula": "b"}, "b": BASE | {"formula": "a + 1"}}, "goes in a circle: a uses b uses a"),
        ({"a": BASE | {"formula": "a"}}, "goes in a circle"),
        ({"a": BASE | {"formula": "presure"}}, "Did you mean pressure"),
        ({"a": BASE | {"formula": "1 +"}}, "is not arithmetic"),
        ({"a": READ | {"formula": "pressure"}}, "exactly one of"),
        ({"a": BASE | {"formula": "pressure", "frozen_after_s": 5}}, "is a formula, yet"),
        ({"a": KEPT | {"target": "target"}}, "a is controlled"),
        ({"a": KEPT | {"trip_below": 0}}, "a has a trip limit"),
        ({"a": KEPT, "b": BASE | {"formula": "a"}, "c": BASE | {"formula": "b", "trip_above": 9}}, "a feeds c, which"),
        ({"a": READ | {"on_bad": {"value": 3}}}, "does not name one substitute"),
        ({"a": READ | {"on_bad": {}}}, "does not name one substitute"),
        ({"a": READ | {"on_bad": {"value": 51, "for_s": 5}}}, "51 is outside valid"),
        ({"a": BASE | {"initial": 1, "on_bad": {"keep_last_s": 5}}}, "cannot fail"),
        ({"a": READ | {"plant": "steam"}}, "there is no plant 'steam'"),
        ({"a": READ | {"plant": "bare"}}, "Set plants.bare.namespace"),
        ({"a": BASE | {"initial": 1, "plant": "bare"}}, "the input has none"),
    ],
)
def test_an_input_that_cannot_work_is_refused(tmp_path, inputs, words):
    site = pump_site()
    site["plants"]["bare"] = {"endpoint": "opc.tcp://127.0.0.1:1", "heartbeat": "none"}
    site["loops"]["pump"]["inputs"] |= inputs
    with pytest.raises(ProblemError, match=words) as raised:
        load_site(write_site(tmp_path, site))
    assert len(raised.value.problems) == 1


def test_a_constrained_input_may_have_no_substitute(tmp_path):
    site = pump_site()
    site["loops"]["pump"]["inputs"]["a"] = KEPT
    site["loops"]["pump"]["constraints"] = {"model": "absent.toml", "limits": {"a": {"max": 9}}}
    with pytest.raises(ProblemError, match="a is constrained"):
        load_site(write_site(tmp_path, site))
