"""Inputs that are worked out from others: in which order, and from what."""

from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from typing import Any

from plantgate.config.formulas import Formula, parse_formula
from plantgate.config.site import LoopSpec


def formulas_of(loop: LoopSpec) -> dict[str, Formula]:
    """By input, each after those that it uses. Raises `graphlib.CycleError`."""
    formulas = {name: parse_formula(spec.formula) for name, spec in loop.inputs.items() if spec.formula}
    order = TopologicalSorter({name: formula.names for name, formula in formulas.items()}).static_order()
    return {name: formulas[name] for name in order if name in formulas}


def sources_of(loop: LoopSpec, names: Iterable[str]) -> set[str]:
    """These signals, and all that feed them through any number of formulas."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            if (spec := loop.inputs.get(name)) and spec.formula:
                waiting += parse_formula(spec.formula).names
    return found


def with_formulas(formulas: Mapping[str, Formula], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, which may be arrays, and the result of each formula over them."""
    values = dict(values)
    for name, formula in formulas.items():
        values[name] = formula(values)
    return values
