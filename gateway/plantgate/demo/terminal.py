"""What the demo prints. A thread does the printing, so that a paused terminal cannot stall a scan."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue

from plantgate.core.records import Reading, Verdict
from plantgate.runtime.views import LoopView, Moment
from plantgate.web.present import readings

log = logging.getLogger("plantgate")

_DEEDS = {
    Verdict.SHADOW: "would set",
    Verdict.RECOMMEND: "recommends",
    Verdict.MOVE: "sets",
    Verdict.APPROVED: "sets, as approved,",
}


class _Screen(logging.Handler):
    """Lines scroll. On a terminal, the latest readings stand on one more line below them."""

    def __init__(self) -> None:
        super().__init__()
        self._standing = 0  # the length of that line

    def emit(self, record: logging.LogRecord) -> None:
        text, kind = record.getMessage(), getattr(record, "kind", "line")
        if kind != "plain":
            text = f"{time.strftime('%H:%M:%S', time.localtime(record.created))}  {text}"
        if kind == "standing":
            text = text[: shutil.get_terminal_size().columns - 1]
        wipe = f"\r{' ' * self._standing}\r" if self._standing else ""
        self._standing = len(text) if kind == "standing" else 0
        with suppress(OSError):  # a closed pipe must not stop the hand-back
            print(wipe + text, end="" if self._standing else "\n", flush=True)


@contextmanager
def terminal() -> Iterator[None]:
    lines: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logging.getLogger().addHandler(QueueHandler(lines))
    log.setLevel(logging.INFO)
    printer = QueueListener(lines, _Screen())
    printer.start()
    try:
        yield
    finally:
        printer.stop()


def welcome(loop: str, address: str, link: str, login: str, token: str, target: str, value: float) -> None:
    curl, url = f'curl -H "Authorization: Bearer {token}"', f"{address}/api/v1/loops/{loop}"
    text = f"""\
plantgate demo: the simulated {loop}, controlled over OPC UA. Ctrl-C hands the loop back and ends it.

  Address   {address}
  Console   {link}
            That link logs you in once. After that: user {login}
  Token     {token}

In another terminal: read the loop, change its target, and have it ask before each move.

  {curl} {url}
  {curl} -X PUT -d '{{"value": {value}}}' {url}/inputs/{target}
  {curl} -X PUT -d '{{"mode": "advisory"}}' {url}/mode
"""
    log.info("%s", text, extra={"kind": "plain"})


def show_scan(views: Sequence[LoopView]) -> None:
    latest = views[0].latest
    if deed := _deed(latest):
        log.info("%s  | %s", _readings(latest), deed)
    elif sys.stdout.isatty():
        log.info("%s", _readings(latest), extra={"kind": "standing"})


def _readings(moment: Moment) -> str:
    def shown(reading: Reading, unit: str) -> str:
        return reading if isinstance(reading, str) else f"{reading:5.{3 if abs(reading) < 1 else 2}f} {unit}"

    spec, (inputs, readbacks) = moment.setup.spec, readings(moment)
    units = [item.unit for item in spec.inputs.values()] + [item.unit for item in spec.outputs.values()]
    named = zip(moment.setup.names, inputs + readbacks, units, strict=True)
    return f"{moment.state.mode:8}  " + "  ".join(f"{name} {shown(reading, unit)}" for name, reading, unit in named)


def _deed(moment: Moment) -> str:
    decision = moment.decision
    if decision.verdict in _DEEDS and decision.values:
        outputs = zip(moment.setup.spec.outputs.items(), decision.values, strict=True)
        values = ", ".join(f"{name} {value:.2f} {spec.unit}" for (name, spec), value in outputs)
        return f"{_DEEDS[decision.verdict]} {values}" + "".join(f" ({limit})" for limit in decision.limits)
    if decision.verdict is Verdict.HOLD and moment.scan.proposal:
        return "holds"
    return {Verdict.STAY: "needs no move", Verdict.WAIT: "waits for an answer"}.get(decision.verdict, "")
