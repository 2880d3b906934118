"""Scorecards and benefits, read inside a live gateway: for the console, and for a site that requires evidence."""

import asyncio
import math
import sqlite3
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from plantgate.core.records import EventKind
from plantgate.history.benefit.page import page
from plantgate.history.benefit.verdict import Benefit, latest_benefit
from plantgate.history.reading import Reader
from plantgate.history.scorecard import Budget, Scorecard, scorecards, shortfalls
from plantgate.html_report import render_report
from plantgate.runtime.gateway import Evidence
from plantgate.runtime.loop import Loop
from plantgate.service.pace import Pace
from plantgate.storage.journal.reader import History
from plantgate_common.problems import ProblemError
from plantgate_policies.policy import Policy

NEWEST = 5000  # decisions, and events of each sort, unless the site requires more
STINTS = 200
_ONE_AT_A_TIME = threading.Lock()


def scorecard_json(state_dir: Path, loop_name: str, policy_digest: str, days: float) -> dict[str, Any]:
    """Blocks for up to a few seconds: call it from a thread. A share is None where there is nothing to share."""
    card = _read(state_dir, loop_name, policy_digest, days, NEWEST, NEWEST)
    return {
        "loop": card.loop,
        "policy": card.policy,
        "policy_digest": card.digest,
        "days": days,
        "seconds_in_mode": {str(mode): seconds for mode, seconds in card.seconds.items()},
        "decisions": card.decisions,
        "decisions_as_challenger": card.as_challenger,
        "limited_share": card.limited_share,
        "limits": dict(card.limits.most_common()),
        "outside_trained_share": card.outside_trained_share,
        "outside_trained_s": card.untrained_s,
        "policy_failures": card.failed,
        "tracking": [
            {"input": pair.input, "target": pair.target, "unit": pair.unit, "mode": str(mode)}
            | {"samples": error.samples, "mean_error": error.mean, "rms_error": error.rms, "worst_error": error.worst}
            for pair, mode, error in card.tracking
            if math.isfinite(error.rms)
        ],
        "approved": card.events[EventKind.APPROVE],
        "rejected": card.events[EventKind.REJECT],
        "expired": card.events[EventKind.EXPIRE],
        "approval_rate": card.approval_rate,
        "rejection_reasons": [{"reason": reason, "count": count} for reason, count in card.reasons.most_common(10)],
        "trips": dict(card.trips.most_common()),
        "complete": card.complete,
        "basis": _basis(card, days),
    }


def benefit_json(state_dir: Path, loop: str) -> dict[str, Any] | None:
    return benefit.as_json() if (benefit := _benefit(state_dir, loop)) else None


def benefit_page(state_dir: Path, loop: str) -> str | None:
    return render_report(*page(benefit)) if (benefit := _benefit(state_dir, loop)) else None


def _benefit(state_dir: Path, loop: str) -> Benefit | None:
    with History(state_dir) as history:
        return latest_benefit(history, loop, on_record=Pace().rest)


def journal_evidence(state_dir: Path) -> Evidence:
    queue = asyncio.Lock()  # so that a whole site going to auto takes one of the shared threads, not all

    async def lacking(loop: Loop, policy: Policy) -> str:
        if not (asked := loop.setup.spec.require_for_auto):
            return ""
        decisions, events = max(NEWEST, asked.min_decisions), max(NEWEST, 4 * asked.min_approvals)
        try:
            async with queue:
                card = await asyncio.to_thread(
                    _read, state_dir, loop.name, policy.digest, asked.window_days, decisions, events
                )
        except (ProblemError, sqlite3.Error) as error:
            return f"This site requires evidence before auto, and the journal cannot be read: {error}"
        if not (missing := "; ".join(shortfalls(card, asked))):
            return ""
        return (
            f"This site requires evidence before auto. For policy {policy.folder.name} the journal shows {missing}. "
            f"{_basis(card, asked.window_days)} Run the policy for longer in shadow or advisory."
        )

    return lacking


def _read(state_dir: Path, loop: str, digest: str, days: float, decisions: int, events: int) -> Scorecard:
    with _ONE_AT_A_TIME, History(state_dir) as history:
        budget = Budget(decisions, events, STINTS, on_record=Pace().rest)
        return scorecards(Reader(history), loop, time.time() - days * 86400, math.inf, digest, budget)[0]


def _basis(card: Scorecard, days: float) -> str:
    if card.complete or card.read_from is None:
        return f"This covers {'' if card.complete else 'part of '}the last {days:g} days."
    since = datetime.fromtimestamp(card.read_from, UTC)
    return (
        f"Of the last {days:g} days, shares and tracking cover the newest {card.decisions:,} decisions, "
        f"since {since:%Y-%m-%d %H:%M} UTC."
    )
