"""The bundled blocks. Those named after a vendor are built from documents, and were never compared with the product."""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import partial

from plantgate_sim.blocks.block import Block
from plantgate_sim.blocks.kinds import BlockKind
from plantgate_sim.blocks.watchdogs import ChangeWatchdog, RefreshWatchdog, ReloadWatchdog
from plantgate_sim.options import Options
from plantgate_sim.rig_tag import RigTag, require, shown, writable


class ThreeTags(Block):
    """plantgate's own: a request, a counter and an answer."""

    def tags(self) -> Iterator[RigTag]:
        yield writable("Request", "Boolean", self, "request")
        yield writable("Heartbeat", "Int16", self.watchdog, "value")
        yield shown("InControl", "Boolean", self, "in_control")


class TargetMode(IntEnum):
    MAN = 8
    AUTO = 16
    CAS = 48
    RCAS = 80


class RemoteCascade(Block):
    """DeltaV's style: a target mode that anyone may write, and the actual mode. It sheds to the mode it came from."""

    setpoint_tags = ("RCAS_IN", "RCAS_OUT")
    _local = TargetMode.AUTO

    def tags(self) -> Iterator[RigTag]:
        yield RigTag("MODE.TARGET", "Int32", lambda: int(self._mode(remote=self.request)), self._set_target)
        yield RigTag("MODE.ACTUAL", "Int32", self._actual)
        yield shown("SHED_TIME", "Float", self.watchdog, "limit_s")
        yield RigTag("SHED_OPT", "String", lambda: "NormalReturn" if self.auto_return else "NoReturn")

    def _mode(self, *, remote: bool) -> TargetMode:
        return TargetMode.RCAS if remote else self._local

    def _actual(self) -> int:
        """A target of CAS or RCAS has AUTO's bit too, and an actual mode has only its own."""
        mode = self._mode(remote=self.in_control)
        return mode - TargetMode.AUTO if mode > TargetMode.AUTO else int(mode)

    def _set_target(self, value: int) -> None:
        require(value in list(TargetMode))
        self.request = value == TargetMode.RCAS
        if not self.request:
            self._local = TargetMode(value)

    def _show_takeover(self, on: bool) -> None:
        if on:
            self._set_target(TargetMode.MAN)
        elif self._local is TargetMode.MAN:
            self._local = TargetMode.AUTO


class ProgramCommands(Block):
    """PlantPAx's style: commands that act on a rising edge. The timer is a few rungs of the site's own."""

    setpoint_tags = ("PSet_SP", "Val_SP")
    momentary = True
    _to_program = _to_operator = False

    def tags(self) -> Iterator[RigTag]:
        yield RigTag("PCmd_Prog", "Boolean", lambda: self._to_program, self._set_to_program)
        yield RigTag("PCmd_Oper", "Boolean", lambda: self._to_operator, self._set_to_operator)
        yield shown("Sts_Prog", "Boolean", self, "in_control")
        yield RigTag("Sts_Oper", "Boolean", lambda: not self.in_control)
        yield writable("WatchdogTimer", "Float", self.watchdog, "value")

    def _set_to_program(self, on: bool) -> None:
        self.request |= on and not self._to_program
        self._to_program = on

    def _set_to_operator(self, on: bool) -> None:
        self.request &= not on or self._to_operator
        self._to_operator = on


class SourceModes(Block):
    """MTP's style: commands that the block clears. It takes an external value only in its automatic state."""

    setpoint_tags = ("VExt", "VOut")
    momentary = True
    _automatic = True
    _commands: frozenset[str] = frozenset()

    def tags(self) -> Iterator[RigTag]:
        for name in ("StateOpOp", "StateAutOp", "SrcIntOp", "SrcExtOp"):
            yield RigTag(name, "Boolean", partial(self._is_given, name), partial(self._give, name))
        yield RigTag("StateOpAct", "Boolean", lambda: not self._automatic)
        yield RigTag("StateAutAct", "Boolean", lambda: self._automatic)
        yield RigTag("SrcIntAct", "Boolean", lambda: self._automatic and not self.in_control)
        yield shown("SrcExtAct", "Boolean", self, "in_control")
        yield writable("Watchdog", "Boolean", self.watchdog, "value")

    def switch(self, remote: bool) -> None:
        self._commands |= {"StateAutOp", "SrcExtOp"} if remote else {"SrcIntOp"}

    def scan(self, dt_s: float, *, setpoints_agree: bool, manual: bool) -> None:
        given, self._commands = self._commands, frozenset()
        self._automatic = "StateOpOp" not in given and (self._automatic or "StateAutOp" in given)
        self.request = self._automatic and "SrcIntOp" not in given and (self.request or "SrcExtOp" in given)
        super().scan(dt_s, setpoints_agree=setpoints_agree, manual=manual)

    def _is_given(self, command: str) -> bool:
        return command in self._commands

    def _give(self, command: str, on: bool) -> None:
        if on:
            self._commands |= {command}

    def _show_takeover(self, on: bool) -> None:
        self._automatic = not on


BLOCKS: dict[BlockKind, type[Block]] = {
    BlockKind.PLANTGATE: ThreeTags,
    BlockKind.RCAS: RemoteCascade,
    BlockKind.PLANTPAX: ProgramCommands,
    BlockKind.MTP: SourceModes,
}


def bundled_block(options: Options, outputs: Sequence[str]) -> Block:
    kind, limit_s = BlockKind(options.block), options.watchdog_s or math.inf
    watchdogs = {BlockKind.RCAS: RefreshWatchdog(limit_s, outputs), BlockKind.PLANTPAX: ReloadWatchdog(limit_s)}
    return BLOCKS[kind](watchdogs.get(kind) or ChangeWatchdog(limit_s), auto_return=options.auto_return)
