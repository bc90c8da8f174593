"""Random models with events or draws, whose stability throughout the box follows from a classical result."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    kind: str
    source: str
    load: float  # the worst in the box; the model is stable exactly if it is under 1
    policy: str | None = None
    has_valid_rates: bool = True


def _pick(rng, low, high):
    return round(float(rng.uniform(low, high)), 2)


def hawkes(rng):
    """The load is the spectral radius of the branching matrix."""
    size, is_scaled = int(rng.integers(1, 4)), rng.random() < 0.5
    clock = rng.choice(["events", "events", "euler(0.05)", "fixed(0.05)"])
    boosts, fades = rng.uniform(0.1, 1.7 / size, (size, size)).round(2), rng.uniform(0.7, 1.5, size).round(2)
    lines = [f"clock {clock}"]
    for i in range(size):
        lines += [f"state x{i} = 0", f"param fade{i} in [{fades[i]}, 3]", f"event hit{i}(rate=0.5 + x{i})"]
        lines += [f"param boost{i}{j} in [0, {boosts[i, j]}]" for j in range(size)]
        jumps = " + ".join(f"boost{i}{j}*hit{j}" for j in range(size))
        lines.append(f"d(x{i}) = -fade{i}*x{i}*dt + {f'fade{i}' if is_scaled else 1}*({jumps})")
    branching = boosts if is_scaled else boosts / fades[:, None]
    return Case("hawkes", "\n".join(lines), float(np.abs(np.linalg.eigvals(branching)).max()))


def marked(rng):
    """Each event adds a random amount to the rate."""
    a, b = _pick(rng, 0.3, 1.5), _pick(rng, 0.4, 1.4)
    laws = {
        f"exponential({a})": a,
        f"gamma({a}, {b})": a * b,
        f"uniform({a / 2}, {a / 2 + b})": (a + b) / 2,
        f"lognormal({a - 1:.2f}, {b})": np.exp(a - 1 + b * b / 2),
        f"binomial(3, {a / 2})": 1.5 * a,
        f"poisson({a})": a,
    }
    law = rng.choice(list(laws))
    source = f"state x = 1\nclock events\nrandom mark ~ {law}\nevent hit(rate=1 + x)\nd(x) = -x*dt + mark*hit"
    return Case("marked", source, float(laws[law]))


def queue(rng):
    """Far out, the policy asks for its greatest effort."""
    arrivals, skill, effort, servers = (
        _pick(rng, 0.5, 4),
        _pick(rng, 0.5, 1.5),
        _pick(rng, 0.5, 2),
        rng.integers(1, 4),
    )
    source = f"""state jobs in {{0..inf}} = 0
action effort in [0, 3]
param arrivals in [0.1, {arrivals}]
param skill in [{skill}, 2]
clock {rng.choice(["events", "euler(0.1)"])}
event arrive(rate=arrivals)
event leave(rate=skill*effort*min(jobs, {servers}))
d(jobs) = arrive - leave"""
    policy = rng.choice([f"{effort}", f"min(0.1*jobs, {effort})", f"where(jobs > 5, {effort}, 0)"])
    return Case("queue", source, arrivals / (skill * effort * servers), f"effort = {policy}")


def tandem(rng):
    """Jackson's network of two stations, where some jobs go round again."""
    arrivals, first, second, back = (_pick(rng, *ends) for ends in ((0.3, 1), (0.8, 2), (0.8, 2), (0, 0.5)))
    source = f"""state a in {{0..inf}} = 0
state b in {{0..inf}} = 0
param arrivals in [0.1, {arrivals}]
clock events
event come(rate=arrivals)
event move(rate={first})
event go(rate={second}*(1 - {back}))
event again(rate={second}*{back})
d(a) = come + again - move
d(b) = move - go - again"""
    return Case("tandem", source, arrivals / (1 - back) / min(first, second))


def shocks(rng):
    pull, clock = _pick(rng, -0.5, 25), rng.choice(["euler", "fixed"])
    source = f"state x = 0\nclock {clock}(0.1)\nevent hit(rate=2)\nd(x) = -({pull})*x*dt + 0.4*dW - 0.7*hit"
    return Case("shocks", source, abs(1 - 0.1 * pull) if clock == "euler" else float(np.exp(-0.1 * pull)))


def demand(rng):
    """The rate falls with the price, and may pass zero."""
    slope = _pick(rng, 0.5, 1.5)
    source = f"""state stock in {{0..9}} = 0
action price in [0, 2]
clock events
event sale(rate=2 - {slope}*price)
event refill(rate=stock*(stock - 1) + 1)
d(stock) = refill - sale"""
    return Case("demand", source, 0.0, has_valid_rates=slope <= 1)


KINDS = hawkes, marked, queue, tandem, shocks, demand


def generate_jumps(seed):
    return KINDS[seed % len(KINDS)](np.random.default_rng(seed))


def contradictions(case, verdicts):
    """Euler's step can overshoot, but that is the only way in which these steps differ from their limit."""
    truths = {"rates": case.has_valid_rates}
    if abs(case.load - 1) > 1e-9:
        truths["drift"] = case.load < 1
        if case.kind != "shocks":
            truths["limit_drift"] = case.load < 1
    return [
        name for name, holds in truths.items() if verdicts[name].status == ("refuted" if holds else "proved")
    ]
