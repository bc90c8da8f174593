"""What the compiled code of the Gaussian channel knows about a model, and its scratch rows."""

from numba.types import CPointer

from ofusym.runtime.structs import DOUBLES, INTEGER, INTEGERS, REAL, Struct

# A conditional variance below this share of the plain one is rounding error: the equation is exact.
RANK_TOLERANCE = 1e-13


# Each pointer is to rows of LANES: a value, then its slope in each of the equation's parameters.
Equation = Struct(
    next_row=INTEGER,
    size=INTEGER,
    parameters=INTEGERS,
    is_noisy=INTEGER,
    exact_part=INTEGER,  # for the records in which it has no noise; 0 if there are none
    wall=INTEGER,
    low=REAL,
    high=REAL,
    unit=REAL,  # a typical size of its noise, in which distances from walls are compared
    mean=DOUBLES,  # the residual, observed less predicted, and then the slopes of the prediction
    variance=DOUBLES,
    reference=DOUBLES,  # the residual and the variance at the theta that a divergence is taken from
    shared=DOUBLES,  # its covariance with each equation before it, if noise is shared
)

# One equation's term of the negative log-likelihood, in each lane.
#
# With residual e and standard deviation s, a free step has z = e/s and the loss z²/2 + log s. For
# every kind of term, with dm and dl the changes in the mean over s and in log s,
#
#     d(loss) = -pull*dm + (spread - square)*dl,   information = curvature*(dm + lever*dl)² + spread*dl².
#
# The information is Gauss-Newton's, and never negative. Constants that no parameter moves are left out.
Terms = Struct(
    loss=DOUBLES,
    pull=DOUBLES,
    square=DOUBLES,
    spread=DOUBLES,
    curvature=DOUBLES,
    lever=DOUBLES,
    inverse_sd=DOUBLES,
    weight=DOUBLES,
    scratch=DOUBLES,
)

# A row of an equation is the duration times a row of the kernel's tile.
Moment = Struct(
    target=DOUBLES,
    source=DOUBLES,
)

Steps = Struct(
    values=INTEGER,  # the addresses of the step's kernels, without and with slopes
    slopes=INTEGER,
    numbers=DOUBLES,
    tile=DOUBLES,
    record_rows=INTEGER,
    duration_row=INTEGER,
    first_next_row=INTEGER,
    size=INTEGER,
    equations=CPointer(Equation),
    moments=CPointer(Moment),  # the values come first
    value_moments=INTEGER,
    all_moments=INTEGER,
    has_unknown_noise=INTEGER,
    is_unweighted=INTEGER,
    terms=Terms,
    directions=DOUBLES,  # dm + lever*dl, then dl, for each parameter of one equation
    # Addresses, or 0 where a model needs none, so that these are compiled only for models that do.
    condition=INTEGER,
    meet_wall=INTEGER,
    free_step=INTEGER,
    scratch=DOUBLES,  # for conditioning
)
