import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import ofusym
from ofusym import environment

PLANT = """
state x = 1
param k in [0, 2] = 0.5
clock euler(0.04)
d(x) = (u + v - k*x)*dt + s*dW
reward = x - v
"""


def env(u="action u in [-1, 1]", v="action v in [0, 2]", s=0.5, **options):
    return ofusym.make_env(ofusym.parse(f"{PLANT}{u}\n{v}\nconst s = {s}"), **options)


@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize(
    ("u", "v", "space", "action"),
    [
        ("action u in [-1, 1]", "action v", spaces.Box, [7, 2]),
        ("action u in {-1, 1}", "action v in {0..4}", spaces.MultiDiscrete, [1, 2]),
        ("action u in [-1, 1]", "action v in {2, 5}", spaces.Dict, {"u": np.ones(1), "v": 0}),
        ("action u in {-1, 0, 1}", "const v = 2", spaces.Discrete, 2),
        ("const u = 1", "const v = 2", spaces.Discrete, 0),
    ],
)
def test_each_kind_of_action(u, v, space, action):
    check_env(env(u, v))
    quiet = env(u, v, s=1e-300)
    assert isinstance(quiet.action_space, space)
    quiet.reset()
    state, reward, *_ = quiet.step(action)
    assert (state.item(), reward) == pytest.approx((1 + 0.04 * 2.5, 0.04 * (1 - 2)))


def test_noise_seeds_and_copies():
    first = env(horizon=0.08)
    first.reset(seed=3, options={"state": [0]})
    state, _, _, truncated, _ = first.step([0, 0])
    assert state.item() == pytest.approx(0.1 * np.random.default_rng(3).standard_normal()) and not truncated
    second = pickle.loads(pickle.dumps(first))
    (one, *rest), (other, *same) = first.step([0, 0]), second.step([0, 0])
    assert one == other and rest == same and rest[2]


@pytest.mark.parametrize("action", [[np.nan, 0], [0], [0, 2], [0, -1], [0, 0.5], "left", None])
def test_a_bad_action_is_refused(action):
    with pytest.raises(ofusym.ModelError, match="is not in"):
        env(v="action v in {0, 1}").step(action)


def test_divergence_ends_the_episode():
    plant = env(v="action v")
    plant.reset(options={"state": [1.79e308]})
    state, reward, terminated, _, info = plant.step([0, 1.7e308])
    assert (state.item(), reward, terminated, info) == (1.79e308, 0, True, {"diverged": True})


def test_without_gymnasium(monkeypatch):
    monkeypatch.setattr(environment, "Env", object)
    with pytest.raises(ImportError, match="pip install gymnasium"):
        env()
