"""Set points, free positions, twin actions and their like: the whole plan, true reasons, and agents."""

import csv

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning import planner_for

THERMOSTAT = """
    state temp = 15
    state target = {target}
    action heat
    param loss in [0.1, 1] = 0.3
    param power in [-2, 2] = 1.5
    clock {clock}(0.1)
    d(temp) = (loss*(8 - temp) + power*heat)*dt + 0.4*dW
    d(target) = 0*dt
    cost = (temp - {wanted})^2 + 0.1*heat^2"""
SEASONAL = """
    state stock = 5
    state season[2] = [1, 0]
    state made
    action make[2]
    action spare in {2, 3}
    clock fixed(0.5)
    d(stock) = (sum(make) - 10 - 3*season[0])*dt + 0*dW
    d(season) = [-season[1], season[0]]*pi/6*dt
    d(made) = make[0]*dt
    cost = (stock - 4)^2 + 2*(sum(make) - 10)^2"""


def thermostat(target=21, wanted="target", clock="euler"):
    return ofusym.parse(THERMOSTAT.format(target=target, wanted=wanted, clock=clock))


def without_the_state(target, clock):
    lines = THERMOSTAT.format(target=0, wanted=target, clock=clock).splitlines()
    return ofusym.parse("\n".join(line for line in lines if "target" not in line))


@pytest.mark.parametrize(
    ("clock", "equation"), [("euler", "jump"), ("fixed", "jump"), ("fixed", "diffusion")]
)
def test_a_set_point_is_a_constant_at_whatever_value_it_has(clock, equation):
    plan, temps = ofusym.solve(thermostat(clock=clock), equation), np.array([[17.5], [18.1], [20.9]])
    for target in 18, 21:
        plain = ofusym.solve(without_the_state(target, clock), equation)
        states = np.hstack([temps, np.full((3, 1), target)])
        for part in "policy", "bias", "density":
            assert getattr(plan, part)(states) == pytest.approx(getattr(plain, part)(temps), rel=1e-8)
    assert plan.converged and plan.gain == pytest.approx(plain.gain, rel=1e-10)
    assert dict(plan.box) == {"temp": pytest.approx(plain.box["temp"]), "target": pytest.approx((20, 22))}


@pytest.mark.parametrize("clock", ["euler", "fixed"])
def test_agents_get_the_gradient_and_the_variance_of_the_model_without_the_set_point(clock):
    theta, models = np.array([0.4, -1.2]), (thermostat(clock=clock), without_the_state(21, clock))
    singular, regular = (planner_for(compile_model(model)).solve(theta) for model in models)
    assert singular.gradient == pytest.approx(regular.gradient, rel=1e-4)
    assert (singular.gain, singular.variance) == pytest.approx((regular.gain, regular.variance), rel=1e-9)


def test_bias_and_gaps_obey_the_optimality_equation_through_a_season():
    model, rng = ofusym.parse(SEASONAL), np.random.default_rng(0)
    plan, step = ofusym.solve(model), compile_model(model).step
    for angle in rng.uniform(0, 7, 3):
        state, action = np.array([rng.normal(), np.cos(angle), np.sin(angle), 7.0]), rng.normal(size=3)
        drift, reward = (step.value(name, state, action, np.zeros(0)) for name in ("drift", "reward"))
        shortfall = 0.5 * (plan.gain - reward) + plan.bias(state) - plan.bias(state + 0.5 * drift)
        assert plan.gaps(state[:, None], action[:, None]) == pytest.approx([shortfall])
    first, second, spare = plan.policy(state)
    assert spare == 2 and first == pytest.approx(second)
    assert plan.box["season[1]"] == pytest.approx((-1, 1), abs=0.05)


def test_the_table_of_a_free_position_holds_the_density_of_the_speed(tmp_path):
    text = "state pos\nstate v\naction u\nclock euler(0.05)\nd(pos) = v*dt\nd(v) = (u - v)*dt + 0.3*dW"
    ofusym.solve(ofusym.parse(f"{text}\ncost = (v - 1)^2 + u^2"), out=tmp_path / "policy.csv")
    with (tmp_path / "policy.csv").open() as file:
        table = np.array(list(csv.reader(file))[1:], dtype=float)
    for position in table[[0, -1], 0]:
        _, speeds, _, _, density = table[table[:, 0] == position].T
        assert density.sum() * (speeds[1] - speeds[0]) == pytest.approx(1, abs=1e-3)
        assert speeds @ density / density.sum() == pytest.approx(0.5)


GOLDEN = (1 + 5**0.5) / 2


@pytest.mark.parametrize(
    ("lines", "outcome"),
    [
        ("next(x) = x + u + w + dW_x; next(w) = w + dW_w; cost = x^2 + (u + w)^2", -GOLDEN),
        ("next(x) = x + u + dW_x; next(w) = 1.1*w + dW_w; cost = x^2 + u^2", -GOLDEN),
        ("next(x) = x + u + dW_x; next(w) = w; reward = w - x^2 - u^2", 3 - GOLDEN),
        ("next(x) = x + u; next(w) = w + 1; cost = (x - w)^2 + u^2", -1.0),
        ("next(x) = x + u; next(w) = w; cost = (x - w)^2 + u^2", 0.0),
        ("next(x) = 2*x + u + dW_x; next(w) = w; cost = u^2", -3.0),
        ("next(x) = x + u + w; next(w) = w + dW_w; cost = x^2 + u^2", "minus infinity: w runs off"),
        ("next(x) = u; next(w) = w + 1; cost = (x - w)^2 + u^2", "minus infinity: w runs off"),
        ("next(x) = u; next(w) = 1.1*w; cost = (x - w)^2 + u^2", "minus infinity: w runs off"),
        ("next(x) = u; next(w) = w + dW_w; reward = x*w - u^2", "plus infinity: w runs off"),
        ("next(x) = u; next(w) = w + dW_w; reward = w - u^2", "never settles: w runs off"),
        ("next(x) = x + u; next(w) = w; reward = x - u^2", "plus infinity"),
        ("next(x) = u; next(w) = w; reward = 2*x^2 - u^2", "plus infinity"),
    ],
)
def test_a_lasting_state_is_harmless_or_is_named(lines, outcome):
    plan = ofusym.solve(ofusym.parse("state x\nstate w = 3\naction u\n" + lines.replace("; ", "\n")))
    if isinstance(outcome, str):
        assert outcome in plan.reason
    else:
        assert plan.converged and plan.gain == pytest.approx(outcome, abs=1e-12)


def test_a_free_action_is_an_impulse_only_for_the_diffusive_equation():
    model = ofusym.parse("state x\naction u\nclock euler(0.1)\nd(x) = u*dt + dW\ncost = x^2")
    assert ofusym.solve(model).gain == pytest.approx(-0.1)
    assert "impulse" in ofusym.solve(model, "diffusion").reason


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("equation", ["jump", "diffusion"])
@pytest.mark.parametrize("cost", ["x^2 + u^2 + v^2", "x^2 + (u + v)^2"])
def test_no_theta_raises_and_every_solution_restores(cost, equation):
    text = "state x\naction u\naction v\nparam a in [-2, 2]\nparam b in [-2, 2]\nclock euler(0.1)"
    system = compile_model(ofusym.parse(f"{text}\nd(x) = (a*x + b*(u + v))*dt + dW\ncost = {cost}"))
    planner = planner_for(system, equation)
    for a in -1, 0, 1e-300, 2:
        for b in 0, 1e-300, 1e-150, 1e-9, 1:
            solution = planner.solve(np.array([a, b]))
            if a < 0 or b == 1:
                assert solution is not None
            if solution is not None:
                assert np.isfinite([solution.variance, *solution.gradient]).all()
                assert planner_for(system, equation).restore(solution.arrays()).gain == solution.gain
    assert planner.solve(np.array([-1.0, 0.0])).gain == pytest.approx(-1 / (2 - 0.1 * (equation == "jump")))
    assert planner.solve(np.array([1.0, 0.0])) is None
