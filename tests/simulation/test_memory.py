"""A controller with memory: integral action, against the same loop in plain Python."""

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.runtime.jit import control_law
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.plant import Plant, side_by_side
from ofusym.simulation.streams import Schedule

MODEL = ofusym.parse("state x = 1\naction u\nclock euler(0.1)\nd(x) = (2 + u - x)*dt\nreward = x")


@control_law
def integral(count, tile, data):
    for lane in range(count):
        data[lane] += tile[lane]
        tile[LANES + lane] = -data[LANES] * data[lane]


def test_memory_follows_only_accepted_steps_and_each_run_has_its_own():
    states, total = [1.0], 0.0
    for _ in range(200):
        total += states[-1]
        states.append(states[-1] + 0.1 * (2 - 0.05 * total - states[-1]))
    system, policy = compile_model(MODEL), Controller(integral, np.append(np.zeros(LANES), 0.05), 1, memory=1)
    schedule = Schedule.checked(system, 20, 3, 0)
    plant, running = Plant(system, MODEL.truth(), schedule, 0), policy.started()
    for count in (5, 70, 125):
        plant.accept(plant.preview(running, 130), count)
        assert plant.state == pytest.approx([states[plant.events]])
    *_, (_, totals) = side_by_side(system, MODEL.truth(), schedule, range(3), policy)
    assert totals == pytest.approx([total] * 3)
