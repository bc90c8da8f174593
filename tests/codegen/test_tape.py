"""Models too long to compile, against NumPy and against the compiled code of the same model."""

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model, recorder

WALLED = """
state a in [0, 1] clipped = 0.5
state b in [-1, 1] = 0
state c in [-pi, pi] periodic = 1
state still = 2
action u in [-1, 1]
action n in {0..3}
param k in [0, 2] = 0.7
clock poisson(mean=0.1)
d(a) = (u - k*a + n/4)*dt + 2*dW1
d(b) = (sin(c) - b^3)*dt + (1 + a)*dW2
d(c) = k*dt + 3*dW1
next(still) = k
reward = a - b^2 + cos(c)*still - u*n
"""


def dense(states):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-1, 1, (states, size)).round(3) / states for size in (states, 3))
    lines = [f"state x[{states}] = 1", "action u[3]", f"const A = {a.tolist()}", f"const B = {b.tolist()}"]
    lines += ["param s in [0, 1] = 0", "clock euler(0.1)", "d(x) = (A @ x - x + B @ u)*dt + s*dW"]
    return "\n".join([*lines, "cost = x @ x + u @ u"]), a, b


def test_a_dense_model_follows_its_matrices():
    text, a, b = dense(35)
    model = ofusym.parse(text)
    assert compile_model(model).step.sampler(model.truth(), is_sequential=True).work > 0
    path = ofusym.simulate(model, "random", horizon=20, record=True).runs[0].trajectory
    x, u = path.states[:-1], path.actions[:-1]
    np.testing.assert_allclose(path.states[1:], x + 0.1 * (x @ a.T - x + u @ b.T), rtol=0, atol=1e-14)


def test_a_run_is_the_same_alone_and_beside_others_and_earns_the_optimal_gain():
    model = ofusym.parse(dense(35)[0], set={"s": 0.5, "x": 0})
    together = ofusym.simulate(model, horizon=500, runs=9, threads=1)
    assert together.runs[0].mean_reward == ofusym.simulate(model, horizon=500).mean_reward
    assert together.mean_reward == pytest.approx(ofusym.solve(model).gain, rel=0.02)


def test_walls_and_formulas_act_as_in_compiled_code(monkeypatch):
    def path():
        run = ofusym.simulate(ofusym.parse(WALLED), "u = -3*b; n = 4*a", horizon=8, record=True).runs[0]
        return np.column_stack([run.trajectory.states, run.trajectory.actions, run.trajectory.rewards])

    compiled = path()
    monkeypatch.setattr(recorder, "MOST_COMPILED_OPERATIONS", 0)
    np.testing.assert_allclose(path(), compiled, atol=1e-9)


def test_a_formula_for_too_many_choices_is_refused():
    text = "state x = 0\naction n in {{1..{}}}\nnext(x) = n\nreward = x"
    path = ofusym.simulate(ofusym.parse(text.format(1000)), "n = x + 300.4", horizon=6, record=True)
    assert path.runs[0].trajectory.states.ravel().tolist() == [0, 300, 600, 900, 1000, 1000]
    with pytest.raises(ofusym.ModelError, match="at most 1000 choices"):
        ofusym.simulate(ofusym.parse(text.format(1001)), "n = x")
