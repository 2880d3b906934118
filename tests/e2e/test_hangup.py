"""SIGHUP reloads a real gateway, unless it comes from a terminal that has closed."""

import os
import signal
import sys

import pytest

from support.machine import free_port
from support.processes import started
from support.sites import pump_site, write_site


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
@pytest.mark.parametrize("nohup", [False, True])
def test_sighup_reloads_and_a_closed_terminal_never_does(tmp_path, nohup):
    import fcntl
    import termios

    master, terminal = os.openpty()

    def attach():
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)

    site = pump_site(f"opc.tcp://127.0.0.1:{free_port()}")
    options = {"start_new_session": True, "preexec_fn": attach, "pass_fds": [terminal]}
    with started(tmp_path / "log", "run", write_site(tmp_path, site), **options) as process:
        os.close(terminal)
        process.says("serving")
        site["loops"]["pump"]["bad_scans"] = 4
        write_site(tmp_path, site)
        process.popen.send_signal(signal.SIGHUP)
        process.says(r"(?s)bad_scans: 3 to 4.*reloaded by SIGHUP")
        os.close(master)
        if nohup:
            process.says("its terminal has closed")
            assert process.end(signal.SIGTERM) == 0
        assert process.popen.wait(30) == 0
        assert process.output.count("reloaded by") == 1
