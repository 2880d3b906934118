import gc
import logging
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Every module is imported by now, and each full collection would walk them all again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _log_level():
    """A command that runs in this process sets it, and later tests read the log."""
    yield
    logging.getLogger("plantgate").setLevel(logging.NOTSET)


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI installs every outside program, so nothing may be skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture
def no_pauses():
    """A full collection of a test run's heap would show in a drill as a slow watchdog."""
    gc.disable()
    yield
    gc.enable()
