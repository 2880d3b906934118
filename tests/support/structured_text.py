"""Runs deploy/plc from blark's syntax tree. It knows only what that code uses, and fails on anything else."""

import math
import operator
from functools import cache

import blark
from blark import transform as st

from support.machine import ROOT

SCAN_S = 0.125
_BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "AND": operator.and_,
    "OR": operator.or_,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}
_UNARY = {"NOT": operator.not_, "-": operator.neg}
_FUNCTIONS = {"ABS": abs, "MIN": min, "MAX": max, "SEL": lambda choice, *values: values[choice]}


@cache
def _parsed(name):
    source = (ROOT / "deploy" / "plc" / f"{name}.st").read_text(encoding="utf-8")
    return blark.parse_source_code(source).transform().items[0]


class _OnDelay(dict):
    in_out = ()

    def scan(self):
        self["ET"] = self["ET"] + SCAN_S if self["IN"] and self.get("was on") else 0
        self["was on"], self["Q"] = self["IN"], self["IN"] and self["ET"] >= self["PT"]


class Block(dict):
    """An instance of a function block or a program, as its variables by name."""

    def __init__(self, name):
        self._body, self.in_out = _parsed(name).body, []
        for section in _parsed(name).declarations:
            for item in section.items:
                variable, kind = item.variables[0].variable.name, item.init.spec.type
                if kind in ("BOOL", "INT", "REAL", "TIME"):
                    self[variable] = self._value(item.init.value) if item.init.value else False
                else:
                    self[variable] = _OnDelay(Q=False) if kind == "TON" else Block(kind)
                if isinstance(section, st.InputOutputDeclarations):
                    self.in_out.append(variable)

    def scan(self, count=1, **values):
        assert values.keys() <= self.keys()
        self.update(values)
        for _ in range(count):
            self._run(self._body)
        return self

    def _run(self, body):
        for statement in body.statements:
            if isinstance(statement, st.AssignmentStatement):
                self[statement.variables[0].name] = self._value(statement.expression)
            elif isinstance(statement, st.IfStatement):
                true = (branch for branch in (statement, *statement.else_ifs) if self._value(branch.if_expression))
                if branch := next(true, statement.else_clause):
                    self._run(branch.statements)
            else:
                self._call(self[statement.name.name], statement.parameters)

    def _call(self, block, parameters):
        inputs = [given for given in parameters if isinstance(given, st.InputParameterAssignment)]
        block.update({given.name.name: self._value(given.value) for given in inputs})
        block.scan()
        for given in parameters:
            if isinstance(given, st.OutputParameterAssignment) or given.name.name in block.in_out:
                self[given.value.name] = block[given.name.name]

    def _value(self, node):
        match node:
            case st.BinaryOperation():
                return _BINARY[node.op](self._value(node.left), self._value(node.right))
            case st.UnaryOperation():
                return _UNARY[node.op](self._value(node.expr))
            case st.ParenthesizedExpression():
                return self._value(node.expr)
            case st.FunctionCall():
                values = [self._value(given.value) for given in node.parameters]
                assert node.name.name not in ("MIN", "MAX") or not any(map(math.isnan, values)), "PLCs differ on NaN"
                return _FUNCTIONS[node.name.name](*values)
            case st.MultiElementVariable():
                return self[node.name.name][node.elements[0].field.name]
            case st.SimpleVariable():
                return self[node.name]
            case st.Duration():
                return float(node.seconds)
            case st.Boolean():
                return node.value == "TRUE"
        return float(node.value)
