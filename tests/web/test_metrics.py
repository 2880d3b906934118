import asyncio
import math
import re
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

from plantgate.core.conditions import Condition
from plantgate.core.records import Mode
from plantgate.runtime.views import Histogram
from plantgate.service.run import opened
from plantgate.service.service_factor import LiveServiceFactor
from plantgate.service.site_file import load_site
from plantgate.web.auth import admit_scraper
from plantgate.web.metrics.route import metrics_router
from plantgate.web.metrics.text import gauge, histogram, label
from support.machine import ROOT, require_program
from support.rigs import running_rig
from support.sites import pump_site, write_site
from support.waiting import eventually


class Scrape:
    """Read by the Prometheus client's own parser."""

    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def values(self, name, **labels):
        wanted = f"plantgate_{name}"
        return [each.value for each in self.samples if each.name == wanted and labels.items() <= each.labels.items()]

    def counters(self):
        return {(each.name, *each.labels.items()) for each in self.samples if each.name.endswith(("_total", "_count"))}


async def scrape(gateway):
    app = FastAPI()
    app.dependency_overrides[admit_scraper] = lambda: None  # who may scrape is tested with a real server
    books = {
        "bookkeeper": SimpleNamespace(run=asyncio.to_thread),
        "service_factors": LiveServiceFactor(gateway.journal.history),
    }
    app.include_router(metrics_router(SimpleNamespace(gateway=gateway, https_expires_at=math.nan, **books)))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://gateway") as client:
        return Scrape((await client.get("/metrics")).raise_for_status().text)


@asynccontextmanager
async def unconnected(folder, site):
    async with opened(load_site(write_site(folder, site))) as gateway:
        yield gateway


def promtool_complaints(text):
    command = [require_program("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=False)
    return done.returncode, done.stdout + done.stderr


async def test_a_loops_run_shows_and_adds_no_counter_that_was_not_there_at_the_start(tmp_path):
    def tighten(site):
        site["loops"]["pump"]["outputs"]["speed"] |= {"max_move": 2, "deadband": 0.1, "skip_bands": [[43, 44.5]]}

    async with running_rig(tmp_path, tighten) as rig:
        site = pump_site()
        tighten(site)
        async with unconnected(tmp_path / "fresh", site) as fresh:
            start = await scrape(fresh)
        await rig.engage(Mode.ADVISORY)
        await rig.gateway.approve((await eventually(lambda: rig.state().recommendation)).id, "ada")
        await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
        await eventually(lambda: abs(rig.view().latest.scan.inputs[0] - 30) < 1, "the target")

        running = await scrape(rig.gateway)
        assert running.values("mode") == [0, 0, 0, 1]
        assert running.values("in_control") == running.values("link_up") == running.values("journal_writable") == [1]
        assert running.values("input", input="target", unit="kPa") == [30]
        assert 49 < running.values("working_setpoint", output="speed", unit="Hz")[0] < 53
        assert running.values("limit_interventions_total", limit="speed.max_move")[0] >= 3
        assert running.values("recommendations_total", outcome="approved") == [1]
        assert running.values("recommendation_answer_seconds_count") == [1]
        assert running.values("policy_info", policy="pump", digest=rig.view().latest.policy.digest) == [1]

        rig.sim.set_fault("bad-sensor")
        await rig.tripped()
        tripped = await scrape(rig.gateway)
        assert tripped.values("input", input="pressure") == []
        assert tripped.values("trip_info", condition="bad_status") == tripped.values("tripped") == [1]
        assert tripped.values("trips_total", condition="bad_status") == tripped.values("loop_trips_total") == [1]
        assert tripped.values("writes_total", result="ok") == [len(rig.setpoint_writes())]
        assert tripped.values("decisions_total", verdict="track") == []
        assert 0.5 < tripped.values("service_factor_ratio")[0] < 1
        assert tripped.values("service_lost_seconds", cause="trip:bad_status")[0] > 0
        assert tripped.counters() == start.counters()
        assert promtool_complaints(running.text) == promtool_complaints(tripped.text) == (0, "")


async def test_values_that_have_stopped_coming_are_absent(tmp_path):
    async with running_rig(tmp_path, lambda site: site["plants"]["rig"].update(stale_after_s=1)) as rig:
        await eventually(lambda: rig.view().decided, "a decision")
        await rig.gateway.set_mode("pump", Mode.OFF, "ada")

        async def proposal_has_gone():
            return not (await scrape(rig.gateway)).values("proposed_setpoint")

        await eventually(proposal_has_gone)
        rig.sim.set_fault("controller-stopped")
        # Not on `unready`, which changes in mid-scan, before the loop's view does.
        await eventually(
            lambda: any(fault.condition is Condition.PLANT_STALE for fault in rig.view().latest.scan.faults),
            "the plant to be stale",
        )
        stale = await scrape(rig.gateway)
        assert stale.values("input") == stale.values("working_setpoint") == stale.values("policy_value") == []
        assert (stale.values("link_up"), stale.values("plant_ready")) == ([1], [0])


async def test_before_the_first_connect_only_the_gateways_own_inputs_show(tmp_path):
    site = pump_site(pumps=2)
    site["loops"]["pump2"]["handshake"] = "none"
    async with unconnected(tmp_path, site) as gateway:
        seen = await scrape(gateway)
    assert seen.values("link_up") == seen.values("missed_scans_total") == [0]
    assert seen.values("input") == [30, 30]
    assert seen.values("handshake_missing") == [0, 1]

    page = (ROOT / "docs/monitoring.md").read_text(encoding="utf-8")
    listed = {
        name: set(filter(None, more.split(","))) for name, more in re.findall(r"`(plantgate_\w+)\{?([\w,]*)", page)
    }
    assert set(re.findall(r"^# TYPE (plantgate_\w+)", seen.text, re.M)) == set(listed)
    labels = {each.name: set(each.labels) - {"plant", "loop"} for each in seen.samples if each.name in listed}
    assert labels == {name: listed[name] for name in labels}


def test_a_users_text_stays_one_label():
    unit = 'in "H₂O"\\\n} 1'
    text = "".join(gauge("plantgate_input", "An input.", [(label("unit", unit), 2), ('unit="kPa"', float("nan"))]))
    assert [(each.labels, each.value) for each in Scrape(text).samples] == [({"unit": unit}, 2)]
    assert promtool_complaints(text) == (0, "")


def test_histograms_add_up_and_their_buckets_are_cumulative():
    first, second = Histogram(1, 2), Histogram(1, 2)
    for part, value in ((first, 1), (first, 1.5), (second, 0.5), (second, 9)):
        part.add(value)
    seen = Scrape("".join(histogram("plantgate_wait_seconds", "A wait.", [('plant="rig"', [first, second])])))
    assert [(each.labels.get("le"), each.value) for each in seen.samples] == [
        ("1.0", 2),
        ("2.0", 3),
        ("+Inf", 4),
        (None, 12),
        (None, 4),
    ]
