"""What a replay found, in lines for the terminal."""

from collections.abc import Iterable, Iterator

from plantgate.history.replay.candidate import Candidate
from plantgate.history.replay.verify import Replayed
from plantgate.history.timespan import Span
from plantgate.runtime.journal_reading import Facts, Reading, Summary

_LISTED = 20  # loops


def verdict(result: Replayed, span: Span) -> Iterator[str]:
    if not result.whole:
        yield f"Range: {span}. Only a replay of the whole journal follows the whole chain."
    if result.pruned:
        yield f"Retention has removed the decisions up to number {result.pruned}."
    if result.unconfirmed:
        yield f"The gateway ended before it could record the result of {result.unconfirmed} write(s)."
    if result.head:
        yield f"Chain head: {result.head}"
    other = f"{result.foreign} decisions that other logic made, which are not decided again"
    yield f"{result.verified} records verified" + (f", with {other}." if result.foreign else ".")
    if first := result.first:
        where = "The journal" if first.decision is None else f"Decision {first.decision}"
        if stored := first.stored:
            when = f" at {span.show(stored.at)} {span.zone}" if stored.intact else ""
            where += f", of loop {stored.setup.name}{when}"
        yield f"First difference. {where}: {first.cause}."
    found = f"{result.differences} difference{'s' * (result.differences > 1)}" if first else "no difference"
    yield f"{result.decisions} decisions replayed, {found}"


def comparison(candidate: Candidate, span: Span) -> Iterator[str]:
    yield f"Candidate {candidate.policy.folder.name} ({candidate.policy.digest[:12]})"
    for name, why in list(candidate.unfit.items())[:_LISTED]:
        yield f"  {name}: not asked where it does not fit: {why}."
    if not candidate.loops:
        yield "  There is no recorded decision that it could have made."
        return
    loops = sorted(candidate.loops.items(), key=lambda item: -item[1].different)
    for name, tally in loops[:_LISTED]:
        yield (
            f"  {name}: would have acted differently in {tally.different} of {tally.compared} decisions "
            f"({tally.different / tally.compared:.1%}). Only it would have held in {tally.candidate_held}, and only "
            f"the recorded policy in {tally.recorded_held}. It would have been limited in "
            f"{tally.candidate_limited}, against {tally.recorded_limited}."
        )
    if len(loops) > _LISTED:
        yield f"  And {len(loops) - _LISTED} more loops, which differ less. Use --loop for one of them."
    if candidate.examples:
        yield from ("", f"The largest differences ({span.zone}):")
    for _, number, stored, decision in candidate.examples:
        units = stored.setup.units
        read = _readings(zip(units, stored.facts.inputs + stored.facts.readbacks, units.values(), strict=True))
        yield f"  Decision {number}, {stored.setup.name}, {span.show(stored.at)}: {read}"
        yield f"    recorded   {_outcome(stored.setup, stored.facts)}"
        yield f"    candidate  {_outcome(stored.setup, decision)}"
    yield ""
    yield "This is open-loop evidence: the candidate was asked in the states that the recorded policy led to."
    yield "It shows where the two disagree, and not how the plant would have answered."


def _outcome(setup: Summary, decision: Facts) -> str:
    if decision.values is None:
        return f"hold. {decision.hold.message if decision.hold else ''}"
    return _setpoints(setup, decision.values) + (f" ({', '.join(decision.limits)})" if decision.limits else "")


def _setpoints(setup: Summary, values: Iterable[Reading]) -> str:
    return _readings((name, x, setup.units[name]) for name, x in zip(setup.outputs, values, strict=True))


def _readings(readings: Iterable[tuple[str, Reading, str]]) -> str:
    return ", ".join(f"{name} {float(value):.5g} {unit}".rstrip() for name, value, unit in readings)
