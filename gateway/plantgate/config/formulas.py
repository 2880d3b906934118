"""Arithmetic over the names of a loop's signals, as a site file writes it. A formula cannot run code.

    duty = parse_formula("1.16 * flow * (temperature - 25)")     # raises BadValueError
    duty.names                                                   # ("flow", "temperature")
    duty({"flow": 12.0, "temperature": 70.0})                    # a float, or an array if any value is one

All of it is in floating point, so its time is bounded. Where the arithmetic has no answer, as in a division by zero,
the result is NaN or infinite and nothing is raised: the caller decides what that means.
"""

import ast
import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from plantgate_common.problems import BadValueError

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_EXPONENT = 100

_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_OF_ONE = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "log10": np.log10}
_OF_MANY = {"min": lambda *values: reduce(np.minimum, values), "max": lambda *values: reduce(np.maximum, values)}
_FUNCTIONS = _OF_ONE | _OF_MANY
_GRAMMAR = f"Use numbers, the loop's names, + - * / **, brackets, and {', '.join(_FUNCTIONS)}."


@dataclass(frozen=True)
class Formula:
    text: str
    names: tuple[str, ...]  # in the order of their first use
    _tree: ast.expr = field(compare=False, repr=False)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        result = _evaluate(self._tree, {name: np.asarray(values[name], float) for name in self.names})
        return result if np.ndim(result) else float(result)

    def check_names(self, known: Collection[str]) -> None:
        """Raises `BadValueError` for the first name that is not among `known`."""
        for name in self.names:
            if name not in known:
                near = get_close_matches(name, known, n=1)
                remedy = f"Did you mean {near[0]}?" if near else f"Use these: {', '.join(list(known)[:20])}."
                if near and not near[0].replace(".", "_").isidentifier():
                    remedy = f"Rename {near[0]}: a name in a formula starts with a letter, and has no '-'."
                raise BadValueError(f"{name!r:.70} is not a name that this formula can use", remedy)


@lru_cache(maxsize=4096)
def parse_formula(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise BadValueError(f"is longer than {MAX_LENGTH} characters", "Shorten it.")
    if "#" in text:  # it would hide the rest of a formula that spans lines
        raise BadValueError("has a '#' in it", "Put comments outside the quotes.")
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadValueError(f"{text!r:.70} is not arithmetic", _GRAMMAR) from None
    tree, names = _checked(parsed.body, 1)
    return Formula(text, tuple(dict.fromkeys(names)), tree)


def _evaluate(tree: ast.expr, values: Mapping[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        return SimpleEval(_OPERATORS, _FUNCTIONS, values).eval("", tree)


def _checked(node: ast.expr, depth: int) -> tuple[ast.expr, list[str]]:
    """A copy that holds arithmetic alone, with its constant parts worked out, and the names in it."""
    if depth > MAX_DEPTH:
        raise BadValueError(f"has more than {MAX_DEPTH} operations inside one another", "Make it simpler.")
    if name := _dotted_name(node):
        return ast.Name(name), [name]
    names: list[str] = []

    def part(child: ast.expr) -> ast.expr:
        tree, found = _checked(child, depth + 1)
        names.extend(found)
        return tree

    tree: ast.expr
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            tree = ast.Constant(float(str(number)))  # a whole number that is too large becomes infinite this way
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            tree = ast.UnaryOp(op, part(operand))
        case ast.BinOp(op=ast.BitXor()):
            raise BadValueError("has a '^' in it", "Write a power with **.")
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            tree = ast.BinOp(part(left), op, part(right))
            _check_right_side(tree)
        case ast.Call(ast.Name(function), arguments, []) if function in _FUNCTIONS:
            if len(arguments) != 1 if function in _OF_ONE else len(arguments) < 2:
                count = "one value" if function in _OF_ONE else "two values or more"
                raise BadValueError(f"{function} is given {len(arguments)}", f"Give it {count}.")
            tree = ast.Call(ast.Name(function), [part(argument) for argument in arguments], [])
        case _:
            raise BadValueError(f"{_quoted(node)} is not arithmetic", _GRAMMAR)
    if names:
        return tree, names
    if not math.isfinite(value := float(_evaluate(tree, {}))):
        raise BadValueError(f"{_quoted(node)} is not a finite number", "Correct it.")
    return ast.Constant(value), []


def _check_right_side(node: ast.BinOp) -> None:
    match node:
        case ast.BinOp(_, ast.Pow(), ast.Constant(float(exponent))) if abs(exponent) > MAX_EXPONENT:
            raise BadValueError(f"raises to the power {exponent:g}", f"Keep a power within ±{MAX_EXPONENT}.")
        case ast.BinOp(_, ast.Div(), ast.Constant(0.0)):
            raise BadValueError("divides by zero", "Correct it.")


def _dotted_name(node: ast.expr) -> str | None:
    """A signal's name may have dots in it. It is looked up whole, and never as an attribute."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


def _quoted(node: ast.expr) -> str:
    return f"the part from character {node.col_offset + 1} to {node.end_col_offset}"
