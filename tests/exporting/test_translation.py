"""Translated routines against Numba's own machine code."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from exporting.compiling import actions_of

import ofusym
from ofusym.codegen import compile_model
from ofusym.exporting import writing
from ofusym.runtime.jit import Routine, control_law
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Struct
from ofusym.runtime.tiles import LANES, Controller, at, call

PENDULUM = Path(__file__).parents[2] / "models" / "pendulum.ofu"


class Step(Struct):
    kernel: int
    theta: Doubles
    numbers: Doubles


def _next_speed(count: int, tile: Any, step: Any) -> None:
    own = np.empty(16 * LANES)
    for lane in range(count):
        own[0], own[LANES], own[2 * LANES] = tile[lane], tile[LANES + lane], 0.5
        call(step.kernel, 1, at(own, 0), step.theta, step.numbers)
        tile[2 * LANES + lane] = own[4 * LANES]


@control_law
def unlike_c(count: int, tile: Any, data: Any) -> None:
    """Each line would give another result if it were copied word for word."""
    for lane in range(count):
        a, b = int(10 * tile[lane]), int(tile[LANES + lane]) or 7
        total = a // b + 10 * (a % b) + a / 4
        a, b = b, a
        last = 0
        for last in range(3, a, 2 if a > 0 else -1):
            a += last
        total += last + (0 < b < 5) + ~(a > b) + (1 << 40) // 2**38 + max(a, 0.5) - -(a**2)
        tile[2 * LANES + lane] = total


def test_the_integrator_and_the_corners_of_python_mean_the_same_in_c(tmp_path):
    system = compile_model(model := ofusym.load(PENDULUM))
    kernel = system.step.kernel("drift", "noise", "reward")
    step = Step(kernel=kernel.address, theta=model.truth(), numbers=kernel.numbers)
    following = Controller(Routine(_next_speed, INTEGER, DOUBLES, Step.type), step.as_doubles(), 1)
    states = np.random.default_rng(0).uniform([-3, -8], [3, 8], (500, 2))
    for controller in following, Controller(unlike_c, np.zeros(1), 1):
        with writing(system, tmp_path / "controller.c") as write:
            write(controller, "")
        assert actions_of(tmp_path, states) == pytest.approx(controller(states.T).T, rel=1e-10)
