"""States that keep to evenly spaced values, against closed forms and value iteration in NumPy."""

import itertools

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.planning import planner_for

STORE = """
state  charge in {0..3} = 0
state  price = 0
action flow in {-1..1}
param  pull in [0.1, 0.6] = 0.3
let moved = clip(flow, -charge, 3 - charge)
next(charge) = charge + moved
next(price) = (1 - pull)*price + dW
reward = -price*moved - 0.2*abs(moved)
"""
AGES = """
state  age[2] in {0..12} = 0
action new[2] in {0, 1}
next(age) = (1 - new)*(age + 1)
cost = [0.9, 0.4] @ age + 4*sum(new) + 5*max(new)
"""


def iterated_gain(improve, shape):
    """Relative value iteration, damped so that cycles settle."""
    bias = np.zeros(shape)
    for _ in range(20_000):
        rise = improve(bias) - bias
        if np.ptp(rise) < 1e-9:
            return rise.mean()
        bias += (rise - rise.flat[0]) / 2
    raise AssertionError("value iteration did not settle")


@pytest.mark.parametrize("clock", ["euler", "fixed"])
def test_an_undeclared_hour_is_planned_and_simulated_exactly(clock):
    model = ofusym.parse(f"""
        state hour in [0, 24] periodic = 0
        action u in [0, 1]
        clock {clock}(0.1)
        d(hour) = dt
        reward = where(17 <= hour <= 19, 15, -5)*u
    """)
    plan = ofusym.solve(model)
    assert plan.nodes == (240,)
    assert plan.gain == pytest.approx(15 * 21 / 240, rel=1e-9)
    assert ofusym.simulate(model, horizon=2400).mean_reward == pytest.approx(plan.gain, rel=1e-9)
    assert plan.density([3.0]) == pytest.approx(1 / 240)


def test_an_unbounded_age_gets_a_box_that_holds_the_best_cycle():
    model = ofusym.parse("""
        state age in {0..inf} = 0
        action cut in {0, 1}
        next(age) = (1 - cut)*(age + 1)
        reward = cut*(1000*sigmoid((age - 60)/8) - 50)
    """)
    ages = np.arange(300)
    gains = (1000 / (1 + np.exp((60 - ages) / 8)) - 50) / (ages + 1)
    plan = ofusym.solve(model)
    assert plan.converged and plan.gain == pytest.approx(gains.max(), rel=1e-9)
    assert plan.policy([[gains.argmax() - 1], [gains.argmax()]]).ravel().tolist() == [0, 1]


def test_a_trap_that_pays_less_is_kept_clear_of():
    model = ofusym.parse("""
        state herd in {0..30} = 4
        action cull in {0..30}
        limit cull <= herd
        next(herd) = 2*(herd - cull)
        reward = cull
    """)
    plan = ofusym.solve(model)
    assert plan.converged and plan.gain == pytest.approx(15, rel=1e-9)


def test_two_whole_states_agree_with_value_iteration():
    a, b = np.indices((13, 13))

    def improve(bias):
        return np.max(
            [
                bias[np.minimum((1 - p) * (a + 1), 12), np.minimum((1 - q) * (b + 1), 12)]
                - (0.9 * a + 0.4 * b + 4 * (p + q) + 5 * max(p, q))
                for p, q in itertools.product((0, 1), repeat=2)
            ],
            axis=0,
        )

    plan = ofusym.solve(ofusym.parse(AGES))
    assert plan.converged and plan.gain == pytest.approx(iterated_gain(improve, a.shape), abs=1e-7)


def test_whole_and_real_states_mix_in_solve_and_for_agents():
    prices, charges = np.linspace(-8, 8, 801), np.arange(4)
    moves = np.exp(-0.5 * (prices - 0.7 * prices[:, None]) ** 2)
    moves /= moves.sum(1, keepdims=True)

    def improve(bias):
        expected = bias @ moves.T
        flows = [np.clip(flow, -charges, 3 - charges) for flow in (-1, 0, 1)]
        return np.max([expected[charges + f] - np.outer(f, prices) - 0.2 * abs(f[:, None]) for f in flows], 0)

    model, truth = ofusym.parse(STORE), iterated_gain(improve, (4, 801))
    plan = ofusym.solve(model)
    assert plan.converged and plan.nodes[0] == 4 and abs(plan.gain - truth) <= plan.error
    planner = planner_for(compile_model(model))
    solution = planner.solve(model.truth())
    assert solution.gain == pytest.approx(truth, rel=2e-2)
    states = np.array([[0, 1, 2, 3], [-2.0, 1.5, -1.0, 2.0]])
    assert planner.restore(solution.arrays()).controller(states).tolist() == [[1, -1, 1, -1]]
    with pytest.raises(ModelError, match="'charge' must be a whole number"):
        ofusym.Agent(model).act([0.5, 0.0])


def test_a_generous_range_is_planned_as_exactly_as_a_tight_one():
    text = STORE.replace("3 - charge", "top - charge").replace("{0..3}", "{0..top}") + "const top = 9"
    text = text.replace("abs(moved)", "abs(moved) - 0.1*charge")
    tight, generous = (ofusym.solve(ofusym.parse(text, {"top": top}), tol=1e-3) for top in (30, 10**5))
    assert generous.converged and abs(generous.gain - tight.gain) <= generous.error + tight.error


def test_the_environment_shows_whole_numbers_and_stops_them_at_their_ends():
    env = ofusym.make_env(ofusym.parse(AGES))
    assert env.observation_space.nvec.tolist() == [13, 13]
    env.reset(options={"state": [12, 5]})
    seen = env.step([0, 0])[0]
    assert seen.tolist() == [12, 6] and env.observation_space.contains(seen)
    with pytest.raises(ModelError, match="start state"):
        env.reset(options={"state": [0.5, 5]})
    endless = ofusym.make_env(ofusym.parse("state n in {-inf..inf} = -3\nnext(n) = n + 1\ncost = n"))
    assert endless.observation_space.contains(endless.reset()[0])


def test_check_gives_no_counterexample_between_whole_numbers():
    model = ofusym.parse("state n in {0..5}\nnext(n) = n + 1\nreward = 1/(2*n - 1)")
    assert ofusym.check(model).conditions["reward_bounded"].status == "undecided"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state n in {0..5}\nnext(n) = n/2", "fractional value"),
        ("state n in {0..5}\naction u in [0, 1]\nnext(n) = n + u", "fractional value"),
        ("state n in {0..5}\nclock euler(0.5)\nd(n) = dt", "fractional value"),
        ("state n in {0..5}\nnext(n) = n + dW", "cannot have noise"),
        ("state n in {0..5} = 0.5\nnext(n) = n", "must be a whole number"),
        ("state n in {0..23} periodic = 24\nnext(n) = n", "outside its range"),
        ("state n in {0..inf} periodic\nnext(n) = n", "finite range"),
        ("state n in {0, 1}\nnext(n) = n", "cannot list its values"),
    ],
)
def test_a_state_that_could_not_stay_whole_is_refused(text, message):
    with pytest.raises(ModelError, match=message):
        ofusym.parse(text)
