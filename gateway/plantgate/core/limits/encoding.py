"""The values that a node can hold, in plant units.

Limits must hold for the number that reaches the DCS, so rounding happens before they are checked, not after.
"""

import math
import struct
from dataclasses import dataclass

from plantgate.config.site import Scale

_EXACT = 2**53  # a float counts no further
INTEGERS = {
    "SByte": (-(2**7), 2**7 - 1),
    "Byte": (0, 2**8 - 1),
    "Int16": (-(2**15), 2**15 - 1),
    "UInt16": (0, 2**16 - 1),
    "Int32": (-(2**31), 2**31 - 1),
    "UInt32": (0, 2**32 - 1),
    "Int64": (-_EXACT, _EXACT),
    "UInt64": (0, _EXACT),
}
NUMBERS = frozenset({"Float", "Double", *INTEGERS})

_FLOAT, _BITS = struct.Struct("<f"), struct.Struct("<I")
_FLOAT_MAX = (2 - 2**-23) * 2.0**127


def unscale(scale: Scale, raw: float) -> float:
    """Raw counts in plant units."""
    return scale.value[0] + (raw - scale.raw[0]) * (scale.value[1] - scale.value[0]) / (scale.raw[1] - scale.raw[0])


@dataclass(frozen=True, slots=True)
class Encoding:
    """Every method takes a finite value."""

    data_type: str = "Double"
    scale: Scale | None = None

    @property
    def count(self) -> float:
        """One count of an integer node in plant units, and 0 for floating point."""
        return self._value(1) - self._value(0) if self.data_type in INTEGERS else 0

    def raw(self, value: float) -> float:
        """What to send for the value nearest `value`."""
        if scale := self.scale:
            (raw_low, raw_high), (low, high) = scale.raw, scale.value
            value = raw_low + (value - low) * (raw_high - raw_low) / (high - low)
        elif self.data_type == "Double":
            return value
        if self.data_type in INTEGERS:
            lowest, highest = INTEGERS[self.data_type]
            return float(round(min(max(value, lowest), highest)))
        # A scaled Double gets a Float's precision, so that scaling there and back gives the same number.
        if not -_FLOAT_MAX <= value <= _FLOAT_MAX:
            return math.copysign(_FLOAT_MAX, value)
        single: float = _FLOAT.unpack(_FLOAT.pack(value))[0]
        return single

    def nearest(self, value: float) -> float:
        return unscale(self.scale, self.raw(value)) if self.scale else self.raw(value)

    def around(self, value: float) -> tuple[float, float]:
        """The values at or below, and at or above, `value`. Infinite where the type has none."""
        if (near := self.nearest(value)) == value:
            return near, near
        raw = self.raw(value)
        return (near, self._next(raw, 1)) if near < value else (self._next(raw, -1), near)

    def _next(self, raw: float, direction: int) -> float:
        if bounds := INTEGERS.get(self.data_type):
            fits = bounds[0] <= int(raw) + direction <= bounds[1]
            return self._value(raw + direction) if fits else direction * math.inf
        sign = math.copysign(1, raw or direction)
        bits = _BITS.unpack(_FLOAT.pack(abs(raw)))[0] + (1 if sign == direction else -1)
        return self._value(sign * _FLOAT.unpack(_BITS.pack(bits))[0])

    def _value(self, raw: float) -> float:
        return unscale(self.scale, raw) if self.scale else raw
