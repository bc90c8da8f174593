"""What y' = A(t)·y + G(t) makes of y = 0 in a given time, when A and G may vary within bounds.

The k-th term of the Peano-Baker series is tᵏ/k! times an average of products A···A·G, so it lies in the
same product of balls. The series is summed over a time in which ‖A‖·t <= 1/2, which is then doubled.
"""

import math

import numpy as np
from flint import arb, arb_mat, fmpq

from ofusym.proof.arithmetic import exact
from ofusym.proof.arithmetic.intervals import LIMIT, UNIT, WHOLE, ZERO, Interval, exactly, from_ball
from ofusym.proof.budget import tick
from ofusym.proof.matrices.spectra import Bounds, balls, points

_TERMS = 16
_TAIL = fmpq(2, 2 ** (_TERMS - 1) * math.factorial(_TERMS))  # the terms from the last on, as a share of G·t
_DOUBLINGS = 60


def response(matrix: Bounds, forcing: Bounds, size: int, time: Interval) -> Bounds:
    """y at the end of the time, with a column for each column of G."""
    known = _terminating(matrix, forcing, size, time)
    return _doubled(matrix, forcing, size, time, throughout=False) if known is None else known


def excursion(matrix: Bounds, forcing: Bounds, size: int, time: Interval) -> Bounds:
    """y at every moment until then."""
    return _doubled(matrix, forcing, size, time, throughout=True)


def _doubled(matrix: Bounds, forcing: Bounds, size: int, time: Interval, throughout: bool) -> Bounds:
    cells = [(i, j) for i in range(size) for j in range(size)]
    speed = max(sum(matrix.get((i, j), ZERO).size for j in range(size)) for i in range(size))
    doublings = int((2 * speed * time.high).ceil()).bit_length()
    if doublings > _DOUBLINGS:
        return dict.fromkeys(cells, WHOLE)
    short = (time * exactly(fmpq(1, 2**doublings))).ball()
    change, push = balls(matrix, size) * short, balls(forcing, size) * short
    flow = arb_mat(exact.identity(size)) + _series(change, change)
    result = passed = _series(change, push)
    if throughout:
        passed = _series(change * UNIT.ball(), push) * UNIT.ball()
    for _ in range(doublings):
        tick()
        if throughout:
            # Any later moment is an earlier one followed by a whole half.
            later = (flow * passed + result).entries()
            passed = arb_mat(size, size, [a.union(b) for a, b in zip(passed.entries(), later, strict=True)])
        # The two halves of the time may see different matrices, so this is not a square.
        result, flow = flow * result + result, flow * arb_mat(flow)
    found = passed if throughout else result
    return {cell: from_ball(found[cell]) if abs(found[cell]) < arb(LIMIT) else WHOLE for cell in cells}


def _series(change: arb_mat, first: arb_mat) -> arb_mat:
    term = total = first
    for k in range(2, _TERMS + 1):
        tick()
        term = change * term / k
        total += term
    # Going through A, column by column, leaves exact zeros where nothing can arrive.
    sizes = [sum(map(abs, column)) * arb(_TAIL) for column in first.transpose().tolist()]
    return total + change * arb_mat([[size.union(-size) for size in sizes]] * first.nrows())


def _terminating(matrix: Bounds, forcing: Bounds, size: int, time: Interval) -> Bounds | None:
    """In rationals, for a chain of integrators. That settles a loop exactly at its limit."""
    change, term = points(matrix, size), points(forcing, size)
    if change is None or term is None or not time.is_point or size > exact.SMALL:
        return None
    if any((change**size).entries()):
        return None
    total = term = term * time.low
    for k in range(2, size + 1):
        term = change * term * (time.low / k)
        total += term
    return {position: exactly(value) for position, value in exact.sparse(total).items()}


def float_responses(matrices: np.ndarray, forcings: np.ndarray, time: float) -> np.ndarray:
    """The same for stacks of constant matrices, in floats. What overflows is merely large."""
    speeds = abs(matrices).sum(axis=2).max(axis=1) * time
    doublings = np.ceil(np.log2(np.maximum(2 * speeds, 1))).clip(0, _DOUBLINGS)[:, None, None]
    short = time / 2**doublings
    term = one = np.eye(matrices.shape[1])
    average = one + 0 * matrices
    for k in range(2, _TERMS):
        term = short * matrices @ term / k
        average += term
    flow, result = one + short * matrices @ average, short * average @ forcings
    for count in range(int(doublings.max(initial=0))):
        tick()
        result = np.where(count < doublings, flow @ result + result, result)
        flow = flow @ flow
    return np.nan_to_num(result, nan=1e30).clip(-1e30, 1e30)
