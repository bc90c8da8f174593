"""One step of a random model's equation, with the action and the next states held.

Each function gives the displacement before the walls, so that a large start costs no digits.
"""

import numpy as np
from proof.formulas import float_value, mp, value
from scipy.integrate import LSODA


def _held(case, start, evaluate):
    return start | ({"u": evaluate(case.action(), start)} if case.policy else {})


def _rates(case, texts, held, shift, evaluate, clip):
    """What the equations say once the state has moved by `shift`."""
    flowing = ((x, dx) for x, dx in zip(case.states, shift, strict=True) if x not in case.jumping)
    now = held | {x: clip(held[x] + dx, *case.ranges[x]) for x, dx in flowing}
    return [
        evaluate(text, held if x in case.jumping else now) for x, text in zip(case.states, texts, strict=True)
    ]


def _float_rates(case, texts, start):
    held = _held(case, {name: np.float64(number) for name, number in start.items()}, float_value)

    def clip(x, low, high):
        return np.minimum(np.maximum(x, float(low)), float(high))

    return lambda shift: np.array(np.broadcast_arrays(*_rates(case, texts, held, shift, float_value, clip)))


def adaptive_path(case, start):
    """Without noise, to about eleven digits: a row for each moment, or None if the solver cannot finish."""
    drift, step = _float_rates(case, case.drift, start), float(case.eps)
    size = max(1, *(abs(float(start[x])) for x in case.states))
    solver = LSODA(
        lambda _, shift: drift(shift), 0, np.zeros(len(case.states)), step, rtol=1e-12, atol=1e-15 * size
    )
    path = [solver.y]
    while solver.status == "running" and len(path) < 5000:
        solver.step()
        path.append(solver.y)
    return np.array(path) if solver.status == "finished" and np.isfinite(path).all() else None


def precise_shift(case, start, substeps=200):
    """Without noise, by Runge-Kutta in mpmath, so that the smallest difference of two paths is smooth."""
    held, h = _held(case, start, value), mp.mpf(case.eps) / substeps

    def drift(shift):
        return mp.matrix(
            _rates(case, case.drift, held, shift, value, lambda x, low, high: min(max(x, low), high))
        )

    shift = mp.zeros(len(case.states), 1)
    for _ in range(substeps):
        a = drift(shift)
        b = drift(shift + h / 2 * a)
        c = drift(shift + h / 2 * b)
        shift += h / 6 * (a + 2 * b + 2 * c + drift(shift + h * c))
    return shift


def noisy_shifts(case, start, paths=1000, substeps=400):
    """By Euler-Maruyama: a column for each path."""
    drift, noise = (_float_rates(case, texts, start) for texts in (case.drift, case.noise))
    rng, h = np.random.default_rng(0), float(case.eps) / substeps
    shift = np.zeros((len(case.states), paths))
    for _ in range(substeps):
        pull, scale = (rates(shift).reshape(len(shift), -1) for rates in (drift, noise))
        shift += h * pull + np.sqrt(h) * scale * rng.normal(size=shift.shape)
    return shift
