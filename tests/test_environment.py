import copy
import pickle

import gymnasium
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


@pytest.mark.parametrize("choices", [[1, 2, 3], [-1, 0, 1], [0.1, 0.7]])
def test_floats_are_values_and_integers_are_indices(choices):
    plant = env(f"action u in {{{str(choices)[1:-1]}}}", "const v = 0", s=1e-300)
    for index, value in enumerate(choices):
        for action in (index, np.array([index]), np.array([float(value)]), np.float32(value)):
            plant.reset()
            assert plant.step(action)[0].item() == pytest.approx(1 + 0.04 * (value - 0.5), abs=1e-12)


def test_a_policy_plays_its_own_action():
    model = ofusym.parse("state x\naction u in {1, 2, 3}\nnext(x) = 0.5*x + dW\nreward = 1 - (u - 2)^2")
    plant = ofusym.make_env(model)
    observation, _ = plant.reset(seed=0)
    assert plant.step(ofusym.solve(model).policy(observation))[1] == 1


def test_copies_share_noise_only_if_it_was_chosen():
    def ends(plant):
        return {copy.deepcopy(copy.deepcopy(plant)).step([0, 0])[0].item() for _ in range(3)}

    plant = env()
    assert len(ends(plant)) == 3
    plant.reset()
    plant.step([0, 0])
    assert len(ends(plant)) == 3
    plant.np_random = np.random.default_rng(0)
    assert len(ends(plant)) == 1


@pytest.mark.filterwarnings("ignore:.*Box")
def test_gymnasium_remakes_it_from_its_spec():
    assert env().spec.max_episode_steps is None
    plant = gymnasium.make(env(horizon=0.12).spec, render_mode=None)
    plant.reset()
    assert plant.spec.max_episode_steps == 3 and plant.render() is None
    assert [plant.step(np.zeros(2))[3] for _ in range(3)] == [False, False, True]
    with pytest.raises(ofusym.ModelError, match="render_mode"):
        env(render_mode="human")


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


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_sensors_are_observed_and_inputs_are_set_or_replayed():
    model = ofusym.parse("""
        hidden x = 0
        input  w interpolated = 1
        action u
        clock  fixed(1)
        d(x) = (w + u)*dt
        sensor y ~ normal(2*x, 0.5)
        cost = (x - w)^2
    """)
    env = ofusym.make_env(model)
    check_env(env, skip_render_check=True)
    observation, info = env.reset(seed=0)
    assert observation.shape == (1,) and (info["inputs"], info["state"]) == (1, 0)
    env.inputs = [3.0]
    steps = [env.step([-3.0 if step else 0.0]) for step in range(400)]
    assert (steps[0][1], steps[-1][4]["state"]) == (-9, 3)
    readings = [step[0] for step in steps]
    assert (np.mean(readings), np.std(readings)) == pytest.approx((6, 0.5), abs=0.08)

    env = copy.deepcopy(ofusym.make_env(model, inputs={"time": [0, 2, 4], "w": [0, 4, 4]}))
    env.reset(seed=0)
    steps = [env.step([0.0]) for _ in range(4)]
    assert np.ravel([step[4]["inputs"] for step in steps]) == pytest.approx([2, 4, 4, 4])
    assert np.ravel([step[4]["state"] for step in steps]) == pytest.approx([1, 4, 8, 12])
    assert [step[3] for step in steps] == [False, False, False, True]
