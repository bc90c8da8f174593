"""The rule of `ofu`: when it experiments, on which models, and how it starts."""

import json
import math

import numpy as np
import pytest
from agents.test_agent import BENIGN, drive
from agents.test_learning import MODELS, TRAP, runs_of
from events.test_learning import HIDDEN
from scipy.signal import lfilter

import ofusym
from ofusym.agents import Strategy, pricing
from ofusym.agents.exploring import informed

THRESHOLD = """
state  x = 0
action u in [0, 1]
param  b in [1, 2] = 1.5
param  c in [0.2, 0.8] = 0.47
clock  euler(0.2)
d(x) = (-x + b*where(u > c, 1, 0))*dt + 0.7*dW
reward = tanh(x) - 0.4*u
"""


def by_brute_force(places, weights, losses, information):
    """The same problem, on a fine grid of signals with the exact mixture of Gaussians between levels."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(31)
    precisions, means = pricing.GROWTH ** np.arange(pricing._LEVELS + 1) - 1, np.linspace(-7, 7, 701)
    later = np.zeros_like(means)
    for n, more in zip(precisions[-2::-1], np.diff(precisions)[::-1], strict=True):
        signals = (1 + n) * means[:, None]
        posterior = weights * np.exp(signals * places - n * places**2 / 2)
        posterior /= posterior.sum(axis=1, keepdims=True)
        reached = (signals + more * places)[..., None] + math.sqrt(more) * nodes
        expected = (posterior * (np.interp(reached / (1 + n + more), means, later) @ masses)).sum(axis=1)
        stays = more / (more + information)  # the chance that time runs out within the level
        options = stays * (posterior @ losses.T) + (1 - stays) * expected[:, None] / masses.sum()
        later = options.min(axis=1)
    return options[len(means) // 2]


@pytest.mark.parametrize("time", [0.1, 3, 100])
def test_losses_to_come_are_those_of_a_brute_force_calculation(time):
    rng = np.random.default_rng(0)
    for _ in range(4):
        weights = rng.dirichlet(np.full(7, 3.0))
        places = pricing.normal_scores(weights)
        problem = (
            places,
            weights,
            (places[:, None] - places) ** 2 * rng.uniform(0.5, 2, 7),
            time * rng.random(7),
        )
        assert pricing.losses_to_come(*problem) == pytest.approx(by_brute_force(*problem), rel=0.03)


def test_an_experiment_is_made_only_if_there_is_time_to_repay_it():
    """So far the action looks useless, and only using it could show otherwise."""
    rng = np.random.default_rng(0)
    states = lfilter([0, math.sqrt(0.1)], [1, -0.9], rng.standard_normal(3001))
    log = {"x": states, "u": (np.arange(3001) < 60).astype(float)}
    short, long, unknown = (ofusym.Agent(TRAP, log=log, horizon=h).act([0.0])[0] for h in (1, 1e6, None))
    assert short == 0 < long == unknown


def checked_runs(model, **options):
    """Of `ofu`, which must play only members of its confidence set, and not always its estimate."""

    def choose(situation):
        choice = informed(situation)
        assert situation.confidence_set.contains(choice.theta)
        experiments.append((choice.theta != situation.estimate).any())
        return choice

    experiments = []
    runs = runs_of(model, Strategy("checked", choose), **options)
    assert any(experiments)
    return runs


def test_a_threshold_is_learned_and_replans_stay_few():
    model = ofusym.parse(THRESHOLD)
    (run,) = checked_runs(model, horizon=2000)
    assert run.covered and run.estimate.c == pytest.approx(0.47, abs=0.01) and run.replans < 100
    assert run.expected_regret < 0.02 * 2000 * run.gain
    short, long = (runs_of(model, "greedy", horizon=horizon)[0] for horizon in (100, 10_000))
    assert short.replans < long.replans <= short.replans + 3 * math.log2(100) and long.replans < 80


def test_an_unstable_plant_stays_small_from_a_cold_start_where_greedy_blows_it_up():
    text = (MODELS / "laplacian.ofu").read_text("utf-8").replace("[-2, 2]", "[-3, 3]")
    model = ofusym.parse(text, set={"A": [[1, 0, 0], [1.1, 1, 0], [0, 1.1, 1]]})
    ofu, greedy = checked_runs(model, horizon=12, runs=6), runs_of(model, "greedy", horizon=12, runs=6)
    assert max(run.theory.radius for run in ofu) < 100 < max(run.theory.radius for run in greedy)


def first_actions(effect, unit=1):
    """From rest, where every policy of this plant does nothing."""
    model = ofusym.parse(f"""
        state x = 0
        action u
        action trim
        param a in [-2, 2]
        param b in {[end / unit for end in effect]}
        param c in [-0.001, 0.001]
        next(x) = a*x + b*u + c*trim + dW
        cost = x^2 + (u/{unit})^2 + trim^2
    """)
    return np.array([ofusym.Agent(model, seed=seed).act([0.0]) for seed in range(6)])


def test_a_cold_start_probes_an_action_as_far_as_its_effect_is_in_doubt_and_it_can_afford():
    unknown, known = first_actions([-4, 4]), first_actions([3.99, 4])
    assert 0.3 < unknown[:, 0].std() < 4 and abs(known[:, 0]).max() < 0.01
    assert abs(unknown[:, 1]).max() < 0.01
    assert first_actions([-4, 4], unit=1000)[:, 0] == pytest.approx(1000 * unknown[:, 0], rel=1e-3)


@pytest.mark.parametrize(("name", "equation"), [("trap", "diffusion"), ("multimodal", "jump")])
def test_its_experiments_are_members_of_its_confidence_set(name, equation):
    checked_runs(ofusym.load(MODELS / f"{name}.ofu"), horizon=50, equation=equation)


def test_it_learns_a_hidden_excitation():
    (run,) = runs_of(HIDDEN, horizon=40)
    assert run.covered and run.failure is None and run.expected_regret < 0.05 * 40 * run.gain


def test_it_learns_a_plant_that_has_no_action():
    model = ofusym.parse("state x = 0\nparam a in [-0.9, 0.9] = 0.5\nnext(x) = a*x + dW\ncost = x^2")
    (run,) = runs_of(model, horizon=2000)
    assert run.estimate.a == pytest.approx(0.5, abs=0.06) and run.expected_regret == 0


def test_an_ofu_that_was_saved_in_version_2_goes_on_by_its_own_rule(tmp_path):
    drive(agent := ofusym.Agent(BENIGN, agent="ofu-biased"), 20)
    agent.save(tmp_path / "agent")
    arrays = dict(np.load(tmp_path / "agent"))
    for added in "noise", "time_left", "estimator.surprise":
        del arrays[added]
    header = json.loads(arrays["header"].tobytes()) | {"version": 2, "agent": "ofu"}
    np.savez(
        tmp_path / "old.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    )
    ofusym.Agent.load(tmp_path / "old.npz").save(tmp_path / "again")
    loaded = ofusym.Agent.load(tmp_path / "again")
    assert "ofu-biased" in repr(loaded) and drive(loaded, 200, seed=1) == drive(agent, 200, seed=1)
