"""The key that somebody meant by a wrong one. A guess that misleads is worse than none."""

import re
from collections.abc import Collection, Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

_UNIT = re.compile(r"_(s|ms|sec|secs|seconds|minutes|h|hours|days|mb|gb)$")
_LEAST_FOR_A_SLIP = 4  # letters. Shorter keys are all within one slip of each other.


def meant_key(wrong: str, keys: Collection[str]) -> str | None:
    """The same but for case, a unit or one slip of the fingers; or else with its words reordered, or some left out."""
    given = _words(wrong)
    for fits in (
        lambda words: "".join(words) == "".join(given),
        lambda words: any(_one_slip("".join(words), spelt) for spelt in ("".join(given), wrong.lower())),
        lambda words: set(given) == set(words),
        lambda words: set(given) < set(words) and len(given) > 1,
    ):
        if found := [key for key in keys if fits(_words(key))]:  # type: ignore[no-untyped-call]
            return found[0] if len(found) == 1 else None
    return None


def keys_at(kind: Any, place: Sequence[int | str]) -> Iterator[str]:
    """The keys of the table at this place within a pydantic model."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Annotated, Union, UnionType):
        for part in parts[:1] if origin is Annotated else parts:
            yield from keys_at(part, place)
    elif origin in (dict, list, tuple) and place:
        yield from keys_at(parts[origin is dict], place[1:])
    elif fields := {field.alias or name: field for name, field in getattr(kind, "model_fields", {}).items()}:
        if not place:
            yield from fields
        elif place[0] in fields:
            yield from keys_at(fields[place[0]].annotation, place[1:])


def _words(key: str) -> list[str]:
    spelt = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key).lower()
    return _UNIT.sub("", spelt).split("_")


def _one_slip(one: str, other: str) -> bool:
    """A letter added, dropped or changed, or two swapped."""
    at = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    if max(len(one), len(other)) < _LEAST_FOR_A_SLIP:
        return False
    if at is None:
        return abs(len(one) - len(other)) <= 1
    one, other = one[at:], other[at:]
    return one[1:] in (other, other[1:]) or other[1:] == one or one[1::-1] + one[2:] == other
