"""The conditions on the size and the slopes of the drift and the reward."""

from itertools import chain

from ofusym.proof.arithmetic import intervals
from ofusym.proof.arithmetic.evaluation import constant_range
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, at_least, at_most, first_failure, proved, undecided

_NO_REWARD = undecided("the model has no reward")


def dynamics_lipschitz(system: System) -> Verdict:
    drift, domain = system.drift, system.domain
    if failure := first_failure(chain(drift.regularity(), drift.seams())):
        return failure
    # Given the slopes, growth is linear exactly when f is bounded at one state.
    pairs = zip(drift.named, system.at_start, strict=True)
    if failure := first_failure(domain.bounded(name, f, at=system.start) for name, f in pairs):
        return failure
    slope = drift.lipschitz_constant()
    start = intervals.sqrt(intervals.total(constant_range(value) ** 2 for value in system.start.values()))
    lipschitz = at_most(slope.high)
    growth = at_most(max(slope.high, (domain.length(system.at_start) + slope * start).high))
    reason = f"Lipschitz constant {lipschitz:g}, and |f| <= {growth:g}*(1 + |x|)"
    return proved(reason, lipschitz=lipschitz, growth=growth)


def reward_lipschitz(system: System) -> Verdict:
    if (reward := system.reward) is None:
        return _NO_REWARD
    if failure := first_failure(chain(reward.regularity(), reward.seams())):
        return failure
    lipschitz = at_most(reward.lipschitz_constant().high)
    return proved(f"Lipschitz constant {lipschitz:g}", lipschitz=lipschitz)


def reward_bounded(system: System) -> Verdict:
    if (reward := system.reward) is None:
        return _NO_REWARD
    if failure := first_failure(reward.bounds()):
        return failure
    values = system.domain.range(reward.expressions[0])
    low, high = at_least(values.low), at_most(values.high)
    return proved(f"{low:g} <= reward <= {high:g}", low=low, high=high, bound=max(abs(low), abs(high)))
