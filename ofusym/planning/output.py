"""A plan as a table or a picture: each action, the bias and the stationary density."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.figures import Figure
from ofusym.planning import laws
from ofusym.planning.grid.mesh import lattice
from ofusym.runtime import walls
from ofusym.runtime.system import States, System
from ofusym.runtime.tiles import Controller

_MOST_ACTIONS, _MOST_SLICES = 4, 8
# Along each axis of a plan's own box, by number of states: for people to look at, and for a plant to look up.
_SHOWN_POINTS, _LOOKUP_POINTS = (401, 101, 31, 15), (4097, 201, 41, 17)


def write(plan: Any, path: Path) -> None:
    """A row for each point of a lattice; with too many states for that, a row for each action's feedback.

    A plan by ridges has a row for each state that it was seen to visit.
    """
    system, controller, size = plan.system, plan.declared, len(plan.box)
    if plan.visited is not None:
        header = [*plan.box, *system.actions.names]
        table = np.column_stack([plan.visited, plan.policy(plan.visited), plan.bias(plan.visited)])
        _write_rows(path, [*header, "bias_" if "bias" in header else "bias"], table.tolist())
        return
    if size > len(_SHOWN_POINTS) and not plan.nodes:
        write_controller(system, controller, path)
        return
    box = np.column_stack([list(plan.box.values()), plan.nodes or np.zeros(size)])
    is_snapped = bool(plan.nodes) and plan.equation == "jump"
    points = _covering(
        system.states, [box, *controller.regions[1:]], _SHOWN_POINTS[: size or 1][-1], is_snapped
    ).T
    actions = controller(np.hstack([points, np.tile(plan.inputs, (len(points), 1))]).T).T
    header = [*plan.box, *system.actions.names]
    header += [f"{name}_" if name in header else name for name in ("bias", "density")]
    _write_rows(
        path, header, np.column_stack([points, actions, plan.bias(points), plan.density(points)]).tolist()
    )


def write_controller(system: System, controller: Controller, path: Path) -> None:
    """On a lattice if it is tabulated. If it is affine, each action has a row of coefficients."""
    states, actions = system.states, system.actions.names
    if controller.law is laws.affine:
        constant = controller(np.zeros((len(states), 1)))
        terms = np.hstack([constant, controller(np.eye(len(states))) - constant]).tolist()
        rows = [[name, *row] for name, row in zip(actions, terms, strict=True)]
        _write_rows(path, ["action", "1", *states.names], rows)
    elif controller.regions and states.lattices.count(None) <= len(_LOOKUP_POINTS):
        points = _covering(
            states, controller.regions, _LOOKUP_POINTS[: len(states) or 1][-1], is_snapped=True
        )
        _write_rows(path, [*states.names, *actions], np.vstack([points, controller(points)]).T.tolist())
    else:
        raise ModelError("no table can hold this policy", Place(system.file), "export it to a .c file")


def _write_rows(path: Path, header: list[str], rows: list[list[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def _covering(states: States, regions: Sequence[np.ndarray], count: int, is_snapped: bool) -> np.ndarray:
    """A lattice, one point a column, that reaches every region, the start and the walls.

    Along an axis the first region gets `count` points, and the others half as many, where they reach further.
    A state that keeps to evenly spaced values is listed at each of them.
    """
    axes = []
    for k, own in enumerate(states.lattices[: len(regions[0])]):
        period = states.high[k] - states.low[k] if states.walls[k] == walls.PERIODIC else np.inf
        values = np.empty(0)
        for region in reversed(regions):
            low, high, nodes = region[k]
            listed = max(count if region is regions[0] else count // 2, int(nodes) if own else 0)
            beyond = (values - low) % period if period < np.inf else values - low
            values = np.append(values[(beyond < 0) | (beyond > high - low)], np.linspace(low, high, listed))
        values = walls.applied(
            values[None], *(part[[k]] for part in (states.walls, states.low, states.high))
        )[0]
        ends = [x for x in (states.low[k], states.last[k], states.start[k]) if np.isfinite(x)]
        values = np.append(
            values, [x for x in ends if period < np.inf or not values.min() <= x <= values.max()]
        )
        axes.append(np.unique(own.nearest(values) if own and is_snapped else values))
    return lattice(axes)


def draw(plan: Any, figure: Figure) -> None:
    names = list(plan.box)
    count = 601 if len(names) == 1 else 161
    points = _lattice(plan, count)
    actions = zip(plan.system.actions.names[:_MOST_ACTIONS], plan.policy(points).T, strict=False)
    panels = [*((f"optimal {name}", values) for name, values in actions), ("bias", plan.bias(points))]
    panels.append(("stationary density", plan.density(points)))
    figure.set_size_inches(3.6 * len(panels), 3.6)
    figure.suptitle(_title(plan))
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


def draw_slices(plan: Any, figure: Figure) -> None:
    """A column for each of the first states, with the others at their medians."""
    names, actions = list(plan.box)[:_MOST_SLICES], plan.system.actions.names[:_MOST_ACTIONS]
    labels, centre = [*actions, "bias", "visits"], np.median(plan.visited, axis=0)
    figure.set_size_inches(1.0 + 2.2 * len(names), 0.8 + 1.5 * len(labels))
    figure.suptitle(f"{_title(plan)}\nother states at their medians")
    plots = figure.subplots(len(labels), len(names), sharex="col", sharey="row", squeeze=False)
    for k, (name, column) in enumerate(zip(names, plots.T, strict=True)):
        points = np.tile(centre, (_SHOWN_POINTS[1], 1))
        low, high = plan.box[name]
        points[:, k] = np.linspace(low, high, len(points))
        for plot, values in zip(
            column, [*plan.policy(points).T[: len(actions)], plan.bias(points)], strict=False
        ):
            plot.plot(points[:, k], values)
            plot.grid(alpha=0.3)
        column[-1].hist(plan.visited[:, k], bins=24)
        column[-1].set(xlabel=name)
    for plot, label in zip(plots[:, 0], labels, strict=True):
        plot.set(ylabel=label)


def _title(plan: Any) -> str:
    gain = str(plan).splitlines()[0].replace("    ", " ")
    return gain if plan.converged else f"{gain} (not converged)"


def _lattice(plan: Any, count: int) -> np.ndarray:
    return lattice([np.linspace(low, high, count) for low, high in plan.box.values()]).T
