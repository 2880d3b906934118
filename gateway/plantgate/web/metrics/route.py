"""GET /metrics. But for the service factor, it keeps nothing between scrapes: it reads the views and the tallies."""

import asyncio
import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Response, Security
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, PlatformCollector, ProcessCollector, generate_latest

from plantgate import __version__
from plantgate.core.conditions import Condition
from plantgate.core.records import Written
from plantgate.runtime.gateway import Gateway
from plantgate.runtime.scanner import Scanner
from plantgate.runtime.views import Histogram, LoopTally, PlantTally
from plantgate.web.auth import admit_scraper
from plantgate.web.context import Context
from plantgate.web.metrics.loops import ScrapedLoop, loop_families
from plantgate.web.metrics.service_factor import LastDay, service_families
from plantgate.web.metrics.text import CONTENT_TYPE, bare_gauge, counter, gauge, histogram, label
from plantgate.web.schemas import Refusal, ServiceFactors

Plants = Sequence[tuple[str, Scanner]]  # each with its labels


def metrics_router(here: Context) -> APIRouter:
    gateway = here.gateway
    router, registry = APIRouter(dependencies=[Security(admit_scraper, scopes=["viewer"])]), CollectorRegistry()
    ProcessCollector(registry=registry)
    PlatformCollector(registry=registry)
    # Taking turns bounds what any number of scrapers can put in a scan's way.
    turn = asyncio.Lock()
    last_day = LastDay(here)

    refused: dict[int | str, dict[str, object]] = {401: {"model": Refusal, "description": "No token, beyond loopback."}}

    @router.get("/metrics", response_class=PlainTextResponse, responses=refused, tags=["health"])
    async def metrics() -> Response:
        """Metrics in Prometheus's text format. Beyond loopback it needs a viewer's token."""
        async with turn:
            free_bytes = await asyncio.to_thread(_free_bytes, gateway.loaded.state_dir)
            pieces = [generate_latest(registry)]
            for piece in _families(gateway, free_bytes, here.https_expires_at, await last_day.figures()):
                pieces.append(piece.encode())
                await asyncio.sleep(0)  # a scan that is due goes first
        return Response(b"".join(pieces), media_type=CONTENT_TYPE)

    return router


def _families(
    gateway: Gateway, free_bytes: float, https_expires_at: float, service: ServiceFactors | None
) -> Iterator[str]:
    plants = [(label("plant", name), scanner) for name, scanner in gateway.scanners.items()]
    loops = [
        ScrapedLoop(f"{labels},{label('loop', loop.name)}", loop.view, loop.tally)
        for labels, scanner in plants
        for loop in scanner.loops
    ]
    build = f"{label('version', __version__)},{label('site_digest', gateway.loaded.digest)}"
    yield from gauge("plantgate_build_info", "The version, and the digest of the site file.", [(build, 1)])
    yield from bare_gauge(
        "plantgate_journal_writable", "1 while the journal can be written.", not gateway.journal.failure
    )
    yield from bare_gauge("plantgate_journal_damaged", "1 once damage was met in it.", bool(gateway.journal.damage))
    head = [(label("head", gateway.journal.head), 1)]
    yield from gauge("plantgate_journal_head_info", "The head of the journal's hash chain.", head)
    yield from counter(
        "plantgate_journal_removed_early_total",
        "Records removed before journal_keep_days, for the journal's size or a full disk.",
        ((label("cause", cause), gateway.journal.removed_early[cause]) for cause in ("size", "disk")),
    )
    yield from bare_gauge("plantgate_state_free_bytes", "Free space on the state folder's disk.", free_bytes)
    yield from _links(plants)
    yield from _certificates(plants, https_expires_at)
    yield from _scans(plants)
    yield from _breakdowns(plants)
    yield from loop_families(loops)
    yield from service_families(loops, service)


def _links(plants: Plants) -> Iterator[str]:
    yield from gauge(
        "plantgate_link_up",
        "1 while the OPC UA link is up.",
        ((labels, not scanner.link.failure) for labels, scanner in plants),
    )
    yield from gauge(
        "plantgate_plant_ready",
        "1 while the plant is connected and checked, and its heartbeat moves.",
        ((labels, not scanner.unready) for labels, scanner in plants),
    )
    servers = [
        (f"{labels},{label('endpoint', server.endpoint)}", server)
        for labels, scanner in plants
        for server in scanner.link.plant.servers()
    ]
    yield from gauge(
        "plantgate_server_active",
        "1 for the OPC UA server that the plant is read and written through.",
        ((labels, server.active) for labels, server in servers),
    )
    yield from gauge(
        "plantgate_server_up",
        "1 while the server is connected and fit for use, whether active or standing by.",
        ((labels, not server.failure) for labels, server in servers),
    )
    yield from gauge(
        "plantgate_server_service_level",
        "The server's ServiceLevel, if it keeps one. 200 and up is healthy.",
        ((labels, server.service_level) for labels, server in servers if server.service_level is not None),
    )
    yield from counter(
        "plantgate_link_connects_total",
        "Times that the link came up.",
        ((labels, scanner.link.connects) for labels, scanner in plants),
    )


def _certificates(plants: Plants, https_expires_at: float) -> Iterator[str]:
    of_links = (
        (f"{labels},{label('certificate', whose)}", expires_at)
        for labels, scanner in plants
        for whose, expires_at in scanner.link.plant.certificate_expiry().items()
    )
    yield from gauge(
        "plantgate_certificate_expiry_timestamp_seconds",
        "When a certificate expires: a link's client, server or user, or the gateway's for HTTPS.",
        [*of_links, (label("certificate", "https"), https_expires_at)],
    )


def _scans(plants: Plants) -> Iterator[str]:
    def times(pick: Callable[[PlantTally], Histogram]) -> Iterator[tuple[str, list[Histogram]]]:
        return ((labels, [pick(scanner.tally)]) for labels, scanner in plants)

    yield from gauge(
        "plantgate_scan_period_seconds",
        "The plant's scan_s.",
        ((labels, scanner.spec.scan_s) for labels, scanner in plants),
    )
    yield from counter(
        "plantgate_scans_total", "Scans completed.", ((labels, scanner.tally.scans) for labels, scanner in plants)
    )
    yield from counter(
        "plantgate_missed_scans_total",
        "Scans skipped because their time had passed.",
        ((labels, scanner.tally.missed_scans) for labels, scanner in plants),
    )
    yield from histogram(
        "plantgate_scan_duration_seconds", "From a scan's read to its last write.", times(lambda tally: tally.scan_s)
    )
    yield from histogram(
        "plantgate_scan_start_delay_seconds", "How late a scan started.", times(lambda tally: tally.start_delay_s)
    )
    yield from histogram(
        "plantgate_inference_duration_seconds",
        "How long a scan waited for its policies.",
        times(lambda tally: tally.inference_s),
    )
    yield from histogram(
        "plantgate_journal_commit_duration_seconds",
        "How long a scan waited for its decisions to be durable.",
        times(lambda tally: tally.commit_s),
    )


def _breakdowns(plants: Plants) -> Iterator[str]:
    def summed(
        name: str, values: Iterable[str], counts_of: Callable[[LoopTally], Mapping[Any, int]]
    ) -> Iterator[tuple[str, int]]:
        for labels, scanner in plants:
            total: Counter[str] = Counter()
            for loop in scanner.loops:
                for value, count in counts_of(loop.tally).items():
                    total[value] += count
            yield from ((f"{labels},{label(name, value)}", total[value]) for value in values)

    yield from counter(
        "plantgate_trips_total",
        "Trips of the plant's loops, by condition.",
        summed("condition", Condition, lambda tally: tally.trips),
    )
    yield from counter(
        "plantgate_holds_total",
        "Holds that the plant's loops began, by condition.",
        summed("condition", Condition, lambda tally: tally.holds),
    )
    yield from counter(
        "plantgate_writes_total",
        "Setpoint writes of the plant's loops, by result.",
        summed("result", Written, lambda tally: tally.writes),
    )
    yield from histogram(
        "plantgate_recommendation_answer_seconds",
        "From a recommendation to its approval or rejection.",
        ((labels, [loop.tally.answer_s for loop in scanner.loops]) for labels, scanner in plants),
    )


def _free_bytes(folder: Path) -> float:
    try:
        return shutil.disk_usage(folder).free
    except OSError:
        return math.nan
