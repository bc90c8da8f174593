"""Plans by ridges: the time to a 1% loss beside deep Galerkin, and how often the bounds hold the truth."""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ofusym
from benchmarks.timing import Row

HERE = Path(__file__).parent
# Each model's equation and gain. The actions of mix6, manu10b and mix20 saturate, which puts kinks in.
CASES = {
    "hat6": ("diffusion", -3.296776),
    "mix6": ("jump", -2.760036),
    "manu10b": ("diffusion", -12.89),
    "mix20": ("jump", -9.037042),
    "manu30": ("diffusion", -37.11),
}
PEER_SECONDS = 25  # of training; a peer that fails is counted as needing no more
# The peer is stopped by an oracle, so ofusym gets the loosest tolerance at which it loses under 1%.
TOLERANCES = 0.1, 0.01
OURS = """
import sys, time, ofusym
plan = ofusym.solve(ofusym.load(sys.argv[1]), sys.argv[2], tol=float(sys.argv[3]))
print([plan.gain, time.process_time()])
"""
BLOCK = """
d({z}) = ({0}*tanh(2*{z}) + {1}*{z} - {2}*{z}^3 + a)*dt + {3}*dW
cost = {4}*({z} - {5})^2 + {6}*tanh(1.5*{z})^2 + {7}*a^2
"""
# Those eight coefficients, then the bound on the action.
LOW = np.array([-0.5, -0.6, 0.1, 0.4, 0.2, -0.6, 0.1, 0.1, 0.5])
HIGH = np.array([1.0, 1.0, 0.8, 0.9, 1.5, 0.6, 2.0, 0.8, 1.5])
QUEUE = "state q in [0, inf] = 0.5\naction b in [0, 2]\nd(q) = ({0} - b)*dt + {1}*dW_q\n"
MANUFACTURED = """
state x[{size}] = 0
action a[{size}] in [-{bound}, {bound}]
let p = U @ x
let q = V @ x
let R = sqrt(1 + p^2 + q^2)
let slope = {bowl}*x + {cones}*((p/R) @ U + (q/R) @ V)
let bend = {bowl}*{size} + {cones}*sum((uu + vv)/R - (uu*p^2 + 2*uv*p*q + vv*q^2)/R^3)
let f = A @ x + 0.5*sin(G @ x)
d(x) = (f + a)*dt + {noise}*dW
let best = 0.5*sum(slope^2 - max(abs(slope) - {bound}, 0)^2)
cost = 0.5*(a @ a) + {gain} - f @ slope - 0.5*{noise}^2*bend + best
"""
CLOCK = "clock euler(0.05)\n"
SIZES = (5, 6, 8) * 5 + (10,) * 6 + (14, 14, 20, 30)  # 25, so that a hundred seeds give each to each kind
FAMILY = 7  # of seeds. The settings were tuned on others.


def _on_one_core(*arguments: object, **environment: str) -> str:
    flags = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "XLA_FLAGS": flags, **environment},
        preexec_fn=lambda: os.sched_setaffinity(0, {max(os.sched_getaffinity(0))}),
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def _ours(name: str, cache: str) -> float:
    equation, known = CASES[name]
    for tol in TOLERANCES:
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(cache, copy, dirs_exist_ok=True)
            printed = _on_one_core("-c", OURS, HERE / f"models/{name}.ofu", equation, tol, OFUSYM_CACHE=copy)
        gain, seconds = json.loads(printed)
        if gain > known - 0.01 * abs(known):
            return seconds
    return math.inf


def races() -> Iterator[Row]:
    """Whole processes. One cache is empty; the other has served another model, as after any first use."""
    ratios = []
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as used:
        _on_one_core("-c", OURS, HERE / "models/chain.ofu", "jump", 0.5, OFUSYM_CACHE=used)
        for name, (equation, known) in CASES.items():
            script, path = HERE / "peers/jax_galerkin.py", HERE / f"models/{name}.ofu"
            peer = float(_on_one_core(script, path, equation, known, PEER_SECONDS))
            first, later = _ours(name, empty), _ours(name, used)
            ratios.append([(peer if peer < math.inf else PEER_SECONDS) / own for own in (first, later)])
            yield Row(
                name,
                ratios[-1][0],
                "x",
                f"{first:.1f} s, or {later:.1f} s after first use; peer {peer:.1f} s",
            )
    first, later = map(statistics.geometric_mean, zip(*ratios, strict=True))
    yield Row("time to a 1% loss, from an empty cache", first, at_least=2)
    yield Row("time to a 1% loss, for a new model", later, at_least=2)


def _constants(**values: np.ndarray) -> str:
    return "".join(f"const {name} = {value.tolist()}\n" for name, value in values.items())


def _rotated_blocks(size: int, equation: str, has_queue: bool, rng: np.random.Generator) -> tuple[str, float]:
    """Independent blocks of one state, mixed by a rotation. The gain is the sum of their own, from grids."""
    count = size - has_queue
    blocks = rng.uniform(LOW, HIGH, (count, len(LOW)))
    parts = [
        f"state z = 0\naction a in [-{row[-1]}, {row[-1]}]" + BLOCK.format(*row, z="z") for row in blocks
    ]
    rotation = np.linalg.qr(rng.normal(size=(count, count)))[0]
    columns = {f"c{k}": column for k, column in enumerate(blocks.T)}
    text = _constants(**columns, Q=rotation, S=rotation.T * blocks[:, 3])
    text += (
        f"state x[{count}] = 0\naction a[{count}] in {[(-blocks[:, -1]).tolist(), blocks[:, -1].tolist()]}\n"
    )
    text += "let z = Q @ x\nd(x) = ((c0*tanh(2*z) + c1*z - c2*z^3 + a) @ Q)*dt + S @ dW\n"
    cost = "sum(c4*(z - c5)^2 + c6*tanh(1.5*z)^2 + c7*a^2)"
    if has_queue:
        queue, own = QUEUE.format(*rng.uniform([0.2, 0.4], [1.0, 0.9])), f"{rng.uniform(0.5, 2)}*q + 0.5*b^2"
        parts.append(f"{queue}cost = {own}\n")
        text, cost = text + queue, f"{cost} + {own}"
    gain = sum(ofusym.solve(ofusym.parse(part + CLOCK), equation, tol=1e-5).gain for part in parts)
    return f"{text}{CLOCK}cost = {cost}", gain


def _manufactured(size: int, rng: np.random.Generator) -> tuple[str, float]:
    """The cost is made to fit a bias that is no sum of ridges, with a drift that mixes all the states."""
    pairs = min(size // 2, 4000 // size**2)  # more would pass the limit on the size of a formula
    u, v = rng.normal(size=(2, pairs, size)) * rng.uniform(1, 2) / math.sqrt(size)
    turns, waves = rng.normal(size=(2, size, size)) / math.sqrt(size)
    text = _constants(U=u, V=v, uu=(u * u).sum(1), vv=(v * v).sum(1), uv=(u * v).sum(1), G=waves)
    text += _constants(A=0.4 * (turns - turns.T) - rng.uniform(0.3, 0.8) * np.eye(size))
    bowl, cones, noise, bound = rng.uniform([0.2, 0.3, 0.6, 0.6], [0.6, 0.9, 1.0, 1.5])
    gain = noise**2 * size * (bowl + cones)  # about what keeps the cost positive
    return text + MANUFACTURED.format(
        size=size, bowl=bowl, cones=cones, noise=noise, bound=bound, gain=gain
    ) + CLOCK, -gain


def random_problem(seed: int, family: int = FAMILY) -> tuple[ofusym.Model, str, float]:
    """In turn: blocks by the jump equation, by the diffusive one, blocks with a queue, and a made-up bias."""
    rng, kind, size = np.random.default_rng([family, seed]), seed % 4, SIZES[seed % len(SIZES)]
    equation = "diffusion" if kind % 2 else "jump"
    text, gain = _manufactured(size, rng) if kind == 3 else _rotated_blocks(size, equation, kind == 2, rng)
    return ofusym.parse(text), equation, gain


def coverage(count: int = 100) -> Iterator[Row]:
    """Bounds must hold whether or not they are narrow, so a time limit keeps this affordable."""
    held, converged, losses, widths = 0, 0, [], []
    for seed in range(count):
        model, equation, gain = random_problem(seed)
        plan = ofusym.solve(model, equation, time_limit=3)
        held, converged = held + (plan.bounds[0] <= gain <= plan.bounds[1]), converged + plan.converged
        losses += [plan.gain / gain - 1] if plan.converged else []
        widths.append((plan.bounds[0] - plan.bounds[1]) / gain)
    detail = f"{converged} converged, losing {max(losses):.2%} at most; median width {np.median(widths):.2%}"
    yield Row(
        f"of {count} random problems, bounds that hold the truth", held, "", detail, at_least=0.97 * count
    )


def measure() -> Iterator[Row]:
    yield from races()
    yield from coverage()
