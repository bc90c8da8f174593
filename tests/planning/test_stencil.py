"""The weights along one axis, against numerical integration of a smooth function through the wall."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofusym.planning import structs
from ofusym.planning.grid.schemes import stencil
from ofusym.runtime.jit import compiled
from ofusym.runtime.tiles import call
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED, PERIODIC

SIZE = 60


@compiled
def fill(address, axis, mean, variance, derivative, row):
    call(address, axis, mean, variance, derivative, row)


def weights(wall, mean, variance, is_monotone=False, derivative=0):
    ends = {**stencil.ends(wall, wall), "fold": wall, "fold_high": SIZE - (wall != PERIODIC)}
    axis, row = structs.Axis(size=SIZE, is_monotone=is_monotone, **ends), np.full((1, 3 * SIZE), 7.0)
    fill(stencil.fill.address, axis.address, mean, variance, derivative, row)
    first, count = structs.headers(row)[:, 0]
    assert wall == PERIODIC or 0 <= first < first + count <= SIZE
    assert not row[0, structs.HEADER + count :][: stencil.PADDING].any()
    return np.bincount((first + np.arange(count)) % SIZE, row[0, structs.HEADER :][:count], SIZE)


def smooth(x):
    return np.sin(2 * np.pi * x / SIZE + 0.7)


means = st.floats(-12, SIZE + 12) | st.integers(-3, SIZE + 3).map(float)
variances = st.sampled_from([0.0, 1e-4, 0.3, 0.99, 1.0, 4.0, 30.0])


@pytest.mark.parametrize("wall", [MIRRORED, CLIPPED, PERIODIC])
@given(mean=means, variance=variances)
def test_the_mean_through_a_wall(wall, mean, variance):
    draws = np.linspace(-8, 8, 40001)
    x, last = mean + np.sqrt(variance) * draws, SIZE - 1
    landed = {MIRRORED: last - abs(x % (2 * last) - last), CLIPPED: x.clip(0, last), PERIODIC: x}[wall]
    exact = np.average(smooth(landed), weights=np.exp(-(draws**2) / 2))
    assert weights(wall, mean, variance) @ smooth(np.arange(SIZE)) == pytest.approx(
        exact, abs=5e-4 if wall != PERIODIC else 1e-7
    )


@pytest.mark.parametrize("wall", [MIRRORED, CLIPPED, PERIODIC])
@given(
    cell=st.integers(-4, 6) | st.integers(SIZE - 7, SIZE + 3),
    part=st.floats(0.01, 0.99),
    variance=st.sampled_from([0.05, 0.3, 0.99, 1.0, 4.0, 30.0]),
    derivative=st.integers(1, 5),
)
def test_each_derivative_is_the_slope_of_the_one_before(wall, cell, part, variance, derivative):
    values, mean, step = smooth(np.arange(SIZE)), cell + part, 1e-4
    below, above = (weights(wall, mean + s, variance, False, derivative - 1) @ values for s in (-step, step))
    found = weights(wall, mean, variance, False, derivative) @ values
    assert found == pytest.approx((above - below) / (2 * step), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("wall", [FREE, MIRRORED, CLIPPED, PERIODIC])
@given(
    mean=means | st.floats(-1e18, 1e18), variance=variances | st.floats(0, 1e12), is_monotone=st.booleans()
)
def test_weights_stay_on_the_axis_and_add_up_to_one(wall, mean, variance, is_monotone):
    found = weights(wall, mean, variance, is_monotone)
    assert found.sum() == pytest.approx(1, abs=1e-8)
    assert not is_monotone or found.min() > -1e-8


@pytest.mark.parametrize("wall", [FREE, MIRRORED, CLIPPED, PERIODIC])
@pytest.mark.parametrize(("mean", "variance"), [(np.nan, 1.0), (np.inf, 0.0), (3.0, np.nan), (3.0, np.inf)])
def test_a_broken_step_gives_nan(wall, mean, variance):
    assert np.isnan(weights(wall, mean, variance).sum())
