"""What learning costs beyond simulating, and what `Agent` costs beside a Gymnasium plant."""

import inspect
import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np

import ofusym
from benchmarks.timing import Row, best_of

MODELS = Path(__file__).with_name("models")
ROOT, _FIRST_RELEASE = MODELS.parents[1], "e6e75e1"
_PLANT_SECONDS = 1e-4  # a step of the plant takes this long, so that the calls span many re-plans


def measure() -> Iterator[Row]:
    for name, target in (("benign", 3), ("trap", 3), ("nonlinear", 15), ("multimodal", 15)):
        model = ofusym.load(MODELS / f"{name}.ofu")
        learning, simulating = (
            best_of(partial(f, model, horizon=1e6), 2) for f in (ofusym.learn, ofusym.simulate)
        )
        detail = f"{learning:.2f} s; simulate {simulating:.2f} s"
        yield Row(
            f"{name}, ten million events: learn / simulate",
            learning / simulating,
            detail=detail,
            at_most=target,
        )

    plant = gymnasium.make("Pendulum-v1", max_episode_steps=-1)
    plant.reset(seed=0)
    torque = np.zeros(1, np.float32)
    step = best_of(lambda: [plant.step(torque) for _ in range(2000)]) / 2000
    pendulum = (ROOT / "models" / "pendulum.ofu").read_text("utf-8")
    texts = {"benign": (MODELS / "benign.ofu").read_text("utf-8"), "pendulum, fixed": pendulum}
    for name, text in (texts | {"pendulum, euler": pendulum.replace("fixed(", "euler(")}).items():
        ours = _act_and_observe(ofusym.parse(text))
        detail = f"{ours * 1e6:.1f} µs; step {step * 1e6:.1f} µs"
        yield Row(f"{name}: act + observe / Pendulum-v1 step", ours / step, detail=detail, at_most=1)

    yield from _beside_first_release({"benign": texts["benign"], "pendulum": pendulum})

    times, plans = _times_of_act(ofusym.parse(pendulum), deadline=0.01)
    detail = f"median {np.median(times) * 1e3:.2f} ms; {plans} plans"
    yield Row("pendulum, deadline=0.01: slowest of 100,000 act", times.max() * 1e3, "ms", detail, at_most=10)


def _beside_first_release(texts: dict[str, str]) -> Iterator[Row]:
    """It comes from the repository's history, if this is a checkout. Its `fixed` clock is today's `euler`."""
    archive = subprocess.run(["git", "archive", _FIRST_RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        return
    with TemporaryDirectory() as old, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(old, filter="data")
        for name, text in texts.items():
            turns = (ROOT, text.replace("fixed(", "euler(")), (old, text)
            ours, theirs = np.min([[_in_checkout(*turn) for turn in turns] for _ in range(3)], axis=0)
            detail = f"{ours * 1e6:.1f} µs; 0.1.0 {theirs * 1e6:.1f} µs"
            yield Row(f"{name}: act + observe / release 0.1.0", ours / theirs, detail=detail, at_most=1.25)


def _in_checkout(folder: str | Path, text: str) -> float:
    script = f"import time, numpy as np, ofusym\n{inspect.getsource(_act_and_observe)}"
    script += f"print(_act_and_observe(ofusym.parse({text!r})))"
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=folder))


def _times_of_act(model: ofusym.Model, deadline: float) -> tuple[np.ndarray, int]:
    """The wall time of each call, and the plans that were made meanwhile."""
    agent, plant, times = ofusym.Agent(model, deadline=deadline), ofusym.make_env(model), np.empty(100_000)
    state, _ = plant.reset(seed=0)
    for step in range(len(times)):
        start = time.perf_counter()
        action = agent.act(state)
        times[step] = time.perf_counter() - start
        before, state = state, plant.step(action)[0]
        agent.observe(before, action, state)
        time.sleep(_PLANT_SECONDS)
    return times, agent.replans


def _act_and_observe(model: ofusym.Model) -> float:
    """The mean time of the calls that did not re-plan."""
    agent, plant, times = ofusym.Agent(model), ofusym.make_env(model), []
    state, _ = plant.reset(seed=0)
    for _ in range(6000):
        replans, start = agent.replans, time.perf_counter()
        action = agent.act(state)
        acted = time.perf_counter()
        next_state = plant.step(action)[0]
        stepped = time.perf_counter()
        agent.observe(state, action, next_state)
        if agent.replans == replans:
            times.append(time.perf_counter() - stepped + acted - start)
        state = next_state
    return float(np.mean(times[1000:]))
