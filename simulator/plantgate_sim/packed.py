"""Tags that share one variable, as the elements of an array or the bits of a word."""

from collections.abc import Iterable, Mapping

from plantgate_sim.options import SimulatorError
from plantgate_sim.rig_tag import DataType, RigTag, WriteRefusedError, as_type

MAX_ELEMENTS = 4096


def packed(name: str, parts: Mapping[tuple[int | None, int | None], RigTag]) -> RigTag:
    """`parts` are by element and bit. Either may be None."""
    by_element: dict[int | None, dict[int | None, RigTag]] = {}
    for (element, bit), tag in parts.items():
        by_element.setdefault(element, {})[bit] = tag
    values = {element: _word(name, bits) for element, bits in by_element.items()}
    elements = {element: tag for element, tag in values.items() if element is not None}
    if None in values and elements:
        raise SimulatorError(f"{name} is named both as an array and as one value", "Give every use of it an index.")
    return _array(name, elements, any(bit is not None for _, bit in parts)) if elements else values[None]


def _word(name: str, parts: Mapping[int | None, RigTag]) -> RigTag:
    """As in a controller, the bits that only the DCS sets do not take what a client writes."""
    whole, bits = parts.get(None), {bit: tag for bit, tag in parts.items() if bit is not None}
    if whole and not bits:
        return whole
    data_type: DataType = "UInt32" if max(bits) < 32 else "UInt64"
    writers = {bit: tag.write for bit, tag in bits.items() if tag.write}

    def read() -> int:
        word = int(as_type(data_type, whole.read())) if whole else 0
        for bit, tag in bits.items():
            word = word | 1 << bit if tag.read() else word & ~(1 << bit)
        return word

    def write(word: int) -> None:
        changed = word ^ read()
        for bit, write_bit in writers.items():
            if changed >> bit & 1:
                write_bit(bool(word >> bit & 1))

    return RigTag(name, data_type, read, write if writers else None, status=lambda: _worst(parts.values()))


def _array(name: str, elements: Mapping[int, RigTag], has_words: bool) -> RigTag:
    if (length := max(elements) + 1) > MAX_ELEMENTS:
        cause = f"{name} would have {length:,} elements, and the simulator serves at most {MAX_ELEMENTS:,}"
        raise SimulatorError(cause, "Rehearse with a lower index.")
    types = {tag.data_type for tag in elements.values()}
    if len(types) > 1 and "String" in types:
        raise SimulatorError(f"the array {name} would hold both text and numbers", "Rehearse with numbers alone.")
    data_type: DataType = types.pop() if len(types) == 1 else "Int64" if has_words else "Double"
    blank = "" if data_type == "String" else 0

    def read() -> list[object]:
        return [elements[at].read() if at in elements else blank for at in range(length)]

    def write_element(at: int, value: object) -> None:
        if not ((tag := elements.get(at)) and tag.write):
            raise WriteRefusedError("BadNotWritable" if at < length else "BadIndexRangeNoData")
        tag.write(as_type(tag.data_type, value))

    writer = write_element if any(tag.write for tag in elements.values()) else None
    return RigTag(name, data_type, read, status=lambda: _worst(elements.values()), write_element=writer)


def _worst(tags: Iterable[RigTag]) -> str:
    """A variable has one status, whatever it holds."""
    return next((status for tag in tags if (status := tag.status()) != "Good"), "Good")
