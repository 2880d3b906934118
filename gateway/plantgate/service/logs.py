"""Log lines for people, or JSON for machines, on standard error."""

import json
import logging
import sys
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(line)


def start_logging(*, as_json: bool = False) -> QueueListener:
    """Lines are written by a thread, so that a full pipe or a paused terminal cannot stall a scan. Stop it to flush."""
    stream = logging.StreamHandler(sys.stderr)
    stream.setFormatter(_Json() if as_json else logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
    lines: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logging.getLogger().addHandler(QueueHandler(lines))
    logging.getLogger("plantgate").setLevel(logging.INFO)
    listener = QueueListener(lines, stream)
    listener.start()
    return listener
