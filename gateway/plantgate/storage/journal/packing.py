"""How a record's bytes are stored: through a stencil that like records of one commit share, or else deflated.

Like loops on one scan have the same structure, times and settings, and each holds its readings several times over. A
stencil says of each byte of such records that it is a constant, or which of the record's own bytes it repeats. A
field that no loop uses therefore costs nothing.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

FEWEST, MOST = 4, 128  # records that share a stencil. Damage to the first one's row takes the others with it.
_WINDOW_BITS = -12  # raw deflate, which looks back 4 KB
_CONSTANTS = bytes(range(256))  # a stencil indexes these, followed by the record's own bytes
_INDEX = np.dtype("<u2")
_LONGEST = 60_000


def deflate(record: bytes, sample: bytes) -> bytes:
    """What it adds to a sample, which is an earlier record of the same shape."""
    packer = zlib.compressobj(9, zlib.DEFLATED, _WINDOW_BITS, 3, zlib.Z_FIXED, sample)
    return packer.compress(record) + packer.flush()


def inflate(packed: bytes, sample: bytes) -> bytes:
    return zlib.decompressobj(_WINDOW_BITS, sample).decompress(packed)


def share_stencil(records: Sequence[bytes]) -> list[bytes] | None:
    """Each record's own bytes, and ahead of the first one's the stencil. The records have one length."""
    if len(records) < FEWEST or len(records[0]) > _LONGEST:
        return None
    table = np.frombuffer(b"".join(records), np.uint8).reshape(len(records), -1)
    varying = np.flatnonzero((table != table[0]).any(axis=0))
    distinct: dict[bytes, int] = {}
    stencil = table[0].astype(_INDEX)
    stencil[varying] = [
        len(_CONSTANTS) + distinct.setdefault(column, len(distinct)) for column in _rows(table[:, varying].T)
    ]
    own = _rows(np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), len(records)).T)
    planes = stencil.view(np.uint8).reshape(-1, 2).T.tobytes()  # low bytes, then high ones: these deflate better
    return [deflate(planes, b"") + own[0], *own[1:]]


def through_stencil(own: bytes | None, first: bytes) -> bytes:
    """The record, from its row and that of the first in its group. The first itself gives None."""
    stencil, own_of_first = _stencil(first)
    return np.frombuffer(_CONSTANTS + (own_of_first if own is None else own), np.uint8).take(stencil).tobytes()


@lru_cache(maxsize=64)
def _stencil(first: bytes) -> tuple[NDArray[np.intp], bytes]:
    unpacker = zlib.decompressobj(_WINDOW_BITS)
    low, high = np.frombuffer(unpacker.decompress(first), np.uint8).reshape(2, -1).astype(np.intp)
    return low + (high << 8), unpacker.unused_data


def _rows(table: NDArray[np.uint8]) -> list[bytes]:
    data, (count, width) = table.tobytes(), table.shape
    return [data[row * width : (row + 1) * width] for row in range(count)]
