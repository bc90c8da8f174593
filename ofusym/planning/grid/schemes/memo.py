"""A kernel that remembers its results, for a step that is dear to work out.

Policy iteration tries most actions at each node again and again, and a step that follows its equations
can take a hundred times longer than Euler's. One memo serves one theta.
"""

from typing import Any

import numpy as np

from ofusym.runtime.intrinsics import to_bits
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.kernels import Kernel
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call

MOST_POINTS = 2**19  # some 80 MB; a larger table is slower to reach than most steps are to follow
_MIXER = -0x61C8864680B583EB  # 2^64 over the golden ratio, which spreads evenly spaced keys best


class Memo(Struct):
    kernel: int
    numbers: Doubles
    inputs: int
    rows: int
    mask: int  # one less than the number of entries
    entries: Doubles  # each holds 1 if it is filled, and then a point's rows
    tile: Doubles  # for the points that are missing
    missing: Integers  # their lanes, and after LANES, their entries


def memo_for(kernel: Kernel, points: int) -> Memo:
    size = 2 ** points.bit_length()
    return Memo(
        kernel=kernel.address,
        numbers=kernel.numbers,
        inputs=kernel.inputs,
        rows=kernel.rows,
        mask=size - 1,
        entries=np.zeros(size * (1 + kernel.rows)),
        tile=np.zeros(kernel.rows * LANES),
        missing=np.zeros(2 * LANES, np.int64),
    )


@internal
def _place(memo: Any, point: Any) -> int:
    key = 0
    for row in range(memo.inputs):
        key = (key ^ to_bits(point[row * LANES])) * _MIXER
        key ^= key >> 32
    return ((key * _MIXER) >> 32 & memo.mask) * (1 + memo.rows)


def _recall(count: int, tile: Any, theta: Any, memo: Any) -> None:
    misses = 0
    for lane in range(count):
        place = _place(memo, at(tile, lane))
        entry = at(memo.entries, place)
        is_known = entry[0] != 0.0
        for row in range(memo.inputs):
            is_known &= entry[1 + row] == tile[row * LANES + lane]
        if is_known:
            for row in range(memo.inputs, memo.rows):
                tile[row * LANES + lane] = entry[1 + row]
        else:
            for row in range(memo.inputs):
                memo.tile[row * LANES + misses] = tile[row * LANES + lane]
            memo.missing[misses], memo.missing[LANES + misses] = lane, place
            misses += 1
    if misses:
        call(memo.kernel, misses, memo.tile, theta, memo.numbers)
    for miss in range(misses):
        lane, entry = memo.missing[miss], at(memo.entries, memo.missing[LANES + miss])
        entry[0] = 1.0
        for row in range(memo.rows):
            entry[1 + row] = tile[row * LANES + lane] = memo.tile[row * LANES + miss]


recall = Routine(_recall, INTEGER, DOUBLES, DOUBLES, Memo.type)
