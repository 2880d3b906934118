"""A reload that meets a site file which is only partly written."""

import itertools
from types import SimpleNamespace

import pytest

from plantgate.service import cut_files
from plantgate.service.cut_files import has_lost_its_end, read_finished
from plantgate_common.problems import ProblemError

RUNNING = b"[plants.rig]\nscan_s = 1\n\n[loops.a]\nmax_move = 10  # Hz\n\n[loops.a.constraints]\nmax = 38\n# the end\n"
CUT = RUNNING[: RUNNING.index(b"[loops.a.constraints]")]


@pytest.fixture
def finished(tmp_path, monkeypatch):
    """The file takes each of the versions in turn, one at each pause. Gives what was read, and how long that took."""

    def read(versions):
        path, versions, now = tmp_path / "site.toml", iter(versions), [0]

        def sleep(_):
            now[0] += 0.5
            path.write_bytes(next(versions, path.read_bytes()))

        monkeypatch.setattr(cut_files, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=sleep))
        path.write_bytes(next(versions))
        return read_finished(path, RUNNING), now[0]

    return read


@pytest.mark.parametrize("edited", [RUNNING, RUNNING.replace(b"38", b"3"), RUNNING + b"[loops.b]\n", RUNNING[:-10]])
def test_an_edit_that_keeps_the_end_is_read_at_once(finished, edited):
    assert finished([edited]) == (edited, 0)


@pytest.mark.parametrize("whole", [RUNNING, RUNNING.replace(b"10", b"5")])
def test_a_file_that_is_being_written_is_waited_for(finished, whole):
    cut = whole[: whole.index(b"[loops.a.constraints]")]
    assert finished([b"", cut, cut, cut, cut, whole])[0] == whole


@pytest.mark.parametrize("shorter", [CUT, CUT.rstrip(), CUT[: CUT.index(b"  #")]])
def test_a_file_that_stays_without_its_last_table_is_taken_as_meant(finished, shorter):
    assert finished([shorter]) == (shorter, cut_files.QUIET_S)
    assert has_lost_its_end(RUNNING, shorter)


def test_a_file_cut_in_the_middle_of_a_line_is_refused(finished):
    with pytest.raises(ProblemError, match="line 5: is the running file, cut off in the middle"):
        finished([RUNNING[: RUNNING.index(b"0  #")]])


def test_a_file_that_never_settles_is_refused(finished):
    with pytest.raises(ProblemError, match="still being written"):
        finished(CUT + b"#" * count for count in itertools.count())
