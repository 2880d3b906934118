"""What is wrong with a user's file or request, said so that they can mend it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from plantgate_common.key_hints import keys_at, meant_key

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

_Given = TypeVar("_Given")
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Problem:
    """The place, the cause and the next step. `file` and `key` may be empty."""

    file: str
    key: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        place = "".join(f"{part}: " for part in (self.file, self.key) if part)
        return f"{place}{self.cause.rstrip('.')}. {self.remedy}".rstrip()


class ProblemError(Exception):
    """Every problem found, at once. The command line prints one a line and exits 1, with no traceback."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class BadValueError(ValueError):
    """A cause and its next step, from code that does not know the place. Whoever does know it calls `at`."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return str(self.at())

    def at(self, file: object = "", key: str = "") -> Problem:
        return Problem(str(file), key, self.cause, self.remedy)


def convert_each(items: Mapping[str, _Given], convert: Callable[[_Given], _Made]) -> dict[str, _Made]:
    """Goes on after a problem, so that those of all the items are raised at once."""
    made, problems = {}, list[Problem]()
    for name, item in items.items():
        try:
            made[name] = convert(item)
        except ProblemError as error:
            problems += error.problems
    if problems:
        raise ProblemError(*dict.fromkeys(problems))
    return made


@contextmanager
def file_errors(file: object, cause: str, remedy: str) -> Iterator[None]:
    """An `OSError` becomes a problem with `file`, with the system's reason after `cause`."""
    try:
        yield
    except OSError as error:
        raise ProblemError(Problem(str(file), "", f"{cause} ({error.strerror})", remedy)) from None


def check_format(file: object, found: object, known: int) -> None:
    """Refuse what a later release stored. A `found` that is no whole number is left to the file's own validation."""
    if type(found) is int and found > known:
        cause = f"is in format {found}, from a newer plantgate; this one knows format {known}"
        raise ProblemError(Problem(str(file), "", cause, "Upgrade plantgate. The file has not been changed."))


def validation_problems(
    file: object, error: "ValidationError", model: "type[BaseModel] | None" = None
) -> Iterator[Problem]:
    """Pydantic's findings in plain words. A validator of ours raises `BadValueError`."""
    for item in error.errors():
        key = ".".join(map(str, item["loc"]))
        if item["type"] == "missing":
            cause, remedy = "is missing", "Add it."
        elif item["type"] == "extra_forbidden":
            meant = meant_key(str(item["loc"][-1]), set(keys_at(model, item["loc"][:-1])))
            cause, remedy = "unknown key", f"Did you mean {meant}?" if meant else "Remove it, or move it."
        elif isinstance(bad := item.get("ctx", {}).get("error"), BadValueError):
            cause, remedy = bad.cause, bad.remedy
        else:
            remedy = item["msg"].replace("Input", "It", 1).replace("tuple", "list").replace("Tuple", "List") + "."
            cause = f"{item['input']!r:.60} does not fit"
        yield Problem(str(file), key, cause, remedy)
