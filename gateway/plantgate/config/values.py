"""The kinds of value that keys of a site file take."""

import math
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
)

from plantgate.config.formulas import parse_formula
from plantgate.config.nodes import parse_node, part_of
from plantgate_common.problems import BadValueError


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text):
        raise BadValueError(f"{text!r} is not a usable name", "Use up to 64 letters, digits, '_', '-' and '.'.")
    return text


def checked_node(text: str) -> str:
    parse_node(text)
    return text.strip()


def part_as_text(given: Any) -> Any:
    """A table that names an element or a bit becomes text, so that every node id is of one type."""
    if not isinstance(given, dict):
        return given
    if not isinstance(whole := given.get("id"), str) or given.keys() - {"id", "index", "bit"}:
        remedy = 'Write it like { id = "s=AI", index = 3 } or { id = "s=Status", bit = 2 }.'
        raise BadValueError(f"a table with the keys {', '.join(given) or 'none':.70} names no node", remedy)
    for key, most in (("index", 2**31 - 1), ("bit", 63)):
        if key in given and not (type(given[key]) is int and 0 <= given[key] <= most):
            raise BadValueError(f"{key} = {given[key]!r:.60} does not fit", f"Give a whole number from 0 to {most}.")
    return part_of(checked_node(whole), given.get("index"), given.get("bit"))


def none_by_name(value: Any) -> Any:
    """Doing without a safeguard takes the word "none": leaving the key out is an error."""
    return None if isinstance(value, str) and value.lower() == "none" else value


def lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _word(value: Any) -> bool | float | str:
    if isinstance(value, bool) or (isinstance(value, str) and len(value) <= 200):
        return value
    if isinstance(value, int | float) and abs(value) <= 2**53 and math.isfinite(value):
        return float(value)
    raise BadValueError(f"{value!r:.60} is no value of a tag", "Give true or false, a number, or a short text.")


Word = Annotated[bool | float | str, PlainValidator(_word, json_schema_input_type=bool | float | str)]
"""A state of a tag. True and false are 1 and 0, as Boolean tags read, and text may be an enumeration's name."""
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Seconds = Annotated[Number, Field(ge=0.001, le=1e7)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=0)]
Span = tuple[Number, Number]
Name = Annotated[str, AfterValidator(_name)]
FormulaText = Annotated[str, AfterValidator(lambda text: parse_formula(text).text)]
NodeId = Annotated[str, BeforeValidator(part_as_text), AfterValidator(checked_node)]


class SiteTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
