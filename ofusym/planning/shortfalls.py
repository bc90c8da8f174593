"""Why a plan on a grid falls short, whichever kind of grid it is. docs/solve.md lists these reasons."""

from collections.abc import Iterable

UNSETTLED = "policy iteration did not settle"


def runs_off(state: str) -> str:
    return f"{state} runs off without bound, so there is no stationary distribution; give it a range"


def ever_larger(action: str) -> str:
    return f"the gain may be infinite: ever larger {action} pays more; give it a range"


def cut_off(is_pinned: bool) -> str:
    cure = "widen the given range" if is_pinned else "the state has heavy tails"
    return f"the gain still changes on a wider box: {cure}"


def too_coarse(relative_error: float) -> str:
    return f"the largest grid allowed has a relative error of {relative_error:.1e}; raise the tolerance"


def not_finite(names: Iterable[str], state: Iterable[float]) -> str:
    place = ", ".join(f"{name} = {x:.4g}" for name, x in zip(names, state, strict=True))
    cure = "; give the states ranges that exclude it" if place else ""
    return f"the model is not finite at {place or 'any action'}{cure}"
