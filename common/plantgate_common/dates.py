"""Dates and times of day, as people type them and as exports spell them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone

from plantgate_common.problems import BadValueError

_CLOCK = re.compile(
    r"(?:^|[ t_]|(?<=\d)-)(?P<hour>\d{1,2}):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<zone>z|(?:utc|gmt)? ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?|utc|gmt)?(?= |$)"
)
_COMPACT_CLOCK = re.compile(r"(?:(?<=\d)t|(?<=^\d{8}))(\d\d)(\d\d)(\d\d)")
_DECORATION = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|(?<=\d)(?:st|nd|rd|th)\b")
_CLEAR_FORMS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")


def split_clock(text: str) -> tuple[str, time | None]:
    """The rest of the text, and its time of day if it has one. That has a zone only if the text gives one."""
    words = _COMPACT_CLOCK.sub(r" \1:\2:\3", " ".join(text.lower().split()))
    if not (clock := _CLOCK.search(words)):
        return words, None
    hour, minute, second = int(clock["hour"]), int(clock["minute"]), float((clock["second"] or "0").replace(",", "."))
    if hour > (12 if clock["half"] else 23) or minute > 59 or second >= 60:
        raise BadValueError("is not a time of day", "Write it from 00:00 to 23:59:59.")
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    zone = UTC if clock["zone"] else None
    if clock["sign"]:
        if (offset := timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))) > timedelta(hours=14):
            raise BadValueError("has an offset that no zone has", "Write it like +01:00.")
        zone = timezone(-offset if clock["sign"] == "-" else offset)
    rest = words[: clock.start()] + words[clock.end() :]
    return rest.strip(" ,"), time(hour, minute, int(second), min(999_999, round(second % 1 * 1e6)), zone)


def read_date(text: str, *, day_first: bool) -> date | None:
    """`day_first` matters only where the month is a number and the year comes last."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", _DECORATION.sub("", text.lower()))
    parts = [part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[^\W\d]+", text)]
    if len(parts) == 2 and any(map(str.isalpha, parts)):
        parts.append("2000")  # for "Mar 14": a leap year has every day
    order = "%d %m" if day_first else "%m %d"
    for form in (*_CLEAR_FORMS, f"{order} %Y", f"{order} %y"):
        with suppress(ValueError):
            return datetime.strptime(" ".join(parts), form).date()  # noqa: DTZ007 (only the date is kept)
    return None
