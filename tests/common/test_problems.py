import pytest

from plantgate_common.problems import BadValueError, Problem, ProblemError, check_format


def test_a_full_stop_inside_a_cause_does_not_start_the_remedy():
    error = BadValueError('"No. 2 pump" is not a node id', "Write s=NAME.")
    assert error.at("site.toml", "node") == Problem("site.toml", "node", error.cause, "Write s=NAME.")
    assert str(error) == '"No. 2 pump" is not a node id. Write s=NAME.'


def test_only_a_newer_format_is_refused():
    for found in (1, 2, None, "3", True):
        check_format("a.db", found, 2)
    with pytest.raises(ProblemError, match=r"a\.db: is in format 3, .* knows format 2\. Upgrade plantgate\."):
        check_format("a.db", 3, 2)
