"""What the compiled code of the Gaussian channel knows about a model, and its scratch rows."""

from ofusym.runtime.structs import Doubles, Integers, Struct


class Equation(Struct):
    """Each pointer is to rows of LANES: a value, then its slope in each of the equation's parameters."""

    next_row: int
    size: int
    parameters: Integers
    is_noisy: bool
    exact_part: int  # for the records in which it has no noise; 0 if there are none
    wall: int
    low: float
    high: float
    unit: float  # a typical size of its noise, in which distances from walls are compared
    mean: Doubles  # the residual, observed less predicted, and then the slopes of the prediction
    variance: Doubles
    reference: Doubles  # the residual and the variance at the theta that a divergence is taken from
    shared: Doubles  # its covariance with each equation before it, if noise is shared


class Terms(Struct):
    """One equation's term of the negative log-likelihood, in each lane.

    With residual e and standard deviation s, a free step has z = e/s and the loss z²/2 + log s. For
    every kind of term, with dm and dl the changes in the mean over s and in log s,

        d(loss) = -pull*dm + (spread - square)*dl,   information = curvature*(dm + lever*dl)² + spread*dl².

    The information is Gauss-Newton's, and never negative. Constants that no parameter moves are left out.
    """

    loss: Doubles
    pull: Doubles
    square: Doubles
    spread: Doubles
    curvature: Doubles
    lever: Doubles
    inverse_sd: Doubles
    weight: Doubles
    scratch: Doubles


class Moment(Struct):
    """A row of an equation is the duration times a row of the kernel's tile."""

    target: Doubles
    source: Doubles


class Call(Struct):
    kernel: int
    numbers: Doubles


class Steps(Struct):
    values: Call  # the step's kernel, without and with slopes
    slopes: Call
    tile: Doubles
    record_rows: int
    first_slope_row: int  # from here to the next states, the tile has rows that the records lack:
    ramps: Integers  # the slopes of these interpolated inputs
    duration_row: int
    first_next_row: int
    size: int
    equations: list[Equation]
    moments: list[Moment]  # the values come first
    value_moments: int
    all_moments: int
    has_unknown_noise: bool
    is_unweighted: bool
    terms: Terms
    directions: Doubles  # dm + lever*dl, then dl, for each parameter of one equation
    # Addresses, or 0 where a model needs none, so that these are compiled only for models that do.
    condition: int
    meet_wall: int
    free_step: int
    add_sheared: int
    scratch: Doubles  # for conditioning
    unshear: Doubles  # a row for each parameter: what its slope adds to that in each coordinate
    sheared: Doubles  # a row for each coordinate
