"""Where compiled code finds things in the flat arrays of doubles that Python prepares for it.

Flat arrays keep each routine to one signature, so that it is compiled once for all models.
"""

from numba import types

DOUBLES, INTEGER, REAL = types.CPointer(types.float64), types.int64, types.float64

# A `setup` describes one scheme. KERNEL, SCORE and FILL are addresses, and VALUE is the first tile row after
# the kernel's own. NUMBERS to SHAPING are offsets into the setup. A record for each axis starts at AXES.
KERNEL, SCORE, FILL, STATES, ACTIONS, VALUE, EPS, NUMBERS, MENU, MIXING, SHAPING, AXES = range(12)

# An axis record. SIZE counts the nodes of the array that is read, STRIDE is its stride, and the
# tile rows NOISE_FROM to NOISE_TO hold the noise that is still to be averaged over.
ORIGIN, PER_UNIT, SIZE, STRIDE, LOW_END, HIGH_END, IS_MONOTONE, NOISE_FROM, NOISE_TO = range(9)
# The mean is first folded into [FOLD_LOW, FOLD_HIGH], in cells, by the wall FOLD.
FOLD, FOLD_LOW, FOLD_HIGH, AXIS = range(9, 13)

# A menu: the number of candidates, the rounds of polishing, whether to try the neighbours' actions,
# then (low, high, step) for each action, then the candidates.
CANDIDATES, ROUNDS, BORROWS, RANGES = range(4)

# A stencil: weights for COUNT consecutive nodes from FIRST on.
FIRST, COUNT, WEIGHTS = range(3)
