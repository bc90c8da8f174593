"""A plan as a table or a picture: each action, the bias and the stationary density."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from ofusym.figures import Figure
from ofusym.planning.grid.mesh import lattice

_MOST_ACTIONS = 4
_TABLE_POINTS = (401, 101, 31, 15)  # along each axis, by number of states


def write(plan: Any, path: Path) -> None:
    """A row for each point of a lattice; with too many states for that, a row for each action's feedback."""
    states, actions = plan.system.states.names, plan.system.actions.names
    if len(states) <= len(_TABLE_POINTS):
        points = lattice([_listed(plan, k, _TABLE_POINTS[len(states) - 1]) for k in range(len(states))]).T
        header = [*states, *actions]
        header += [f"{name}_" if name in header else name for name in ("bias", "density")]
        columns = points, plan.policy(points), plan.bias(points), plan.density(points)
        rows = np.column_stack(columns).tolist()
    else:
        header, constant = ["action", "1", *states], plan.policy(np.zeros(len(states)))
        terms = np.vstack([constant, plan.policy(np.eye(len(states))) - constant]).T.tolist()
        rows = [[name, *row] for name, row in zip(actions, terms, strict=True)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def draw(plan: Any, figure: Figure) -> None:
    names = list(plan.box)
    count = 601 if len(names) == 1 else 161
    points = _lattice(plan, count)
    actions = zip(plan.system.actions.names[:_MOST_ACTIONS], plan.policy(points).T, strict=False)
    panels = [*((f"optimal {name}", values) for name, values in actions), ("bias", plan.bias(points))]
    panels.append(("stationary density", plan.density(points)))
    figure.set_size_inches(3.6 * len(panels), 3.6)
    gain = str(plan).splitlines()[0].replace("    ", " ")
    figure.suptitle(gain if plan.converged else f"{gain} (not converged)")
    for plot, (title, values) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        plot.set(title=title, xlabel=names[0])
        if len(names) == 1:
            plot.plot(points, values)
            plot.grid(alpha=0.3)
        else:
            extent = [end for ends in plan.box.values() for end in ends]
            image = plot.imshow(values.reshape(count, -1).T, origin="lower", extent=extent, aspect="auto")
            plot.set(ylabel=names[1])
            figure.colorbar(image, ax=plot)


def _listed(plan: Any, k: int, count: int) -> np.ndarray:
    """Points along one axis. A state that keeps to a lattice is listed at its own values."""
    (low, high), own = list(plan.box.values())[k], plan.system.states.lattices[k]
    if own is None or plan.nodes is None or plan.equation != "jump":
        return np.linspace(low, high, count)
    return np.unique(own.nearest(np.linspace(low, high, max(count, plan.nodes[k]))))


def _lattice(plan: Any, count: int) -> np.ndarray:
    return lattice([np.linspace(low, high, count) for low, high in plan.box.values()]).T
