"""Models and readings at the edge of what doubles can hold."""

import numpy as np
import pytest

import ofusym

POLE = "state x = 1\naction u\nparam m in [-1, 1] = 0.5\nnext(x) = 0.9*x + u/m + dW\ncost = x^2 + u^2"
RUNAWAY = "state x = 1\naction u\nparam a in [1.1, 2] = 1.5\nnext(x) = a*x + dW\ncost = x^2 + u^2"


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", ["ofu", "ofu-paper", "thompson"])
@pytest.mark.parametrize("text", [POLE, RUNAWAY], ids=["pole", "runaway"])
def test_absurd_steps_raise_nothing_and_what_is_saved_loads(text, name, tmp_path):
    agent, env = ofusym.Agent(model := ofusym.parse(text), agent=name), ofusym.make_env(model)
    x, _ = env.reset(seed=0)
    for _ in range(30):
        agent.observe(x, u := agent.act(x), x := env.step(u)[0])
    for absurd in np.array([[1e300], [-1e300], [1e-320], [1e154]]):
        for step in (absurd, u, x), (x, u, absurd), (x, absurd, x):
            agent.observe(*step)
        agent.save(tmp_path / "agent")
        action = agent.act([1.0])
        assert np.isfinite(action) and ofusym.Agent.load(tmp_path / "agent").act([1.0]) == action


def test_a_range_whose_square_overflows_is_refused():
    with pytest.raises(ofusym.ModelError, match="range of 'm'"):
        ofusym.Agent(ofusym.parse(POLE.replace("[-1, 1]", "[-1e200, 1e200]")))
