"""From a solution on a grid to a policy, a bias and action gaps at any state."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from ofusym.planning import laws
from ofusym.planning.grid import tabulation
from ofusym.planning.grid.actions.search import EVALUATE
from ofusym.planning.grid.iteration.howard import scheme_for
from ofusym.planning.grid.mesh import lattice
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes.scheme import Field, Scheme
from ofusym.planning.interface import Outline
from ofusym.runtime.tiles import Controller, doubles

_SPLIT = 16  # pieces of a cell that a kink or a jump of a one-state policy lies in
_STEEPEST = 8  # times the upper quartile of the changes; at a false jump, little is lost by the nearest node
_BATCH = 4096
_RIM = 10  # an outline leaves out one such part of an axis at each cut end


class Layer:
    """One field, trusted on its box less a rim where the edge distorts it."""

    def __init__(self, field: Field, nodes: int) -> None:
        """The policy is tabulated at about `nodes` points."""
        self.field, self.problem, grid = field, field.scheme.problem, field.grid
        self.low, self.high = grid.origin.copy(), grid.origin + grid.step * grid.cells
        for k, marginal in enumerate(grid.marginals(np.abs(field.mass))):
            most = grid.cells[k] // 8 if k in grid.exact else max(2, round(0.12 * grid.cells[k]))
            rims = [
                np.searchsorted(np.cumsum(side[:most]), self.problem.settings.rim_mass)
                for side in (marginal, marginal[::-1])
            ]
            self.low[k] += grid.is_cut[k, 0] * rims[0] * grid.step[k]
            self.high[k] -= grid.is_cut[k, 1] * rims[1] * grid.step[k]
        self.low, self.high = (
            np.where(grid.is_periodic, grid.box[:, 0], self.low),
            np.minimum(self.high, grid.box[:, 1]),
        )
        for k in grid.exact:
            self.low[k], self.high[k] = self._nodes_within(k)[[0, -1]]
        own = np.rint((self.high - self.low) / grid.step)
        share = nodes / (own[grid.is_exact] + 1).prod()
        wanted = round(share ** (1 / max(len(grid.shape) - len(grid.exact), 1)))
        self._cells = np.where(grid.is_exact, own, np.maximum(wanted, own)).astype(int)

    @property
    def region(self) -> np.ndarray:
        return np.column_stack([self.low, self.high, self._cells + 1])

    def _nodes_within(self, k: int) -> np.ndarray:
        """Of an exact axis."""
        values, slack = self.field.grid.exact[k], self.field.grid.step[k] / 4
        return values[(values > self.low[k] - slack) & (values < self.high[k] + slack)]

    def clamp(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states, with angles turned towards the box, and the nearest trusted points."""
        states = self.problem.unwrap(states, self.field.grid.centre)
        if self.field.grid.exact:
            states = states.copy()
            for k in self.field.grid.exact:
                states[k] = self.problem.lattices[k].nearest(states[k])
        return states, np.minimum(np.maximum(states, self.low[:, None]), self.high[:, None], order="C")

    def _best(self, axes: Sequence[np.ndarray], actions: np.ndarray) -> np.ndarray:
        field, table = self.field, self.field.scheme.table_on(self.field.bias, axes)

        def search(points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
            points, best = np.ascontiguousarray(points), np.ascontiguousarray(guesses)
            field.scheme.maximise(field.theta, table, points, best, 1e-8 * field.scale)
            return best

        return tabulation.tabulated(field, lattice(axes), list(map(len, axes)), actions, search)

    def _split(self, actions: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """A one-state policy on finer cells, searched afresh only where it bends."""
        is_bent = (np.abs(np.diff(actions, 2)) > 2e-3 * spans[:, None]).any(0)
        is_rough = np.append(is_bent, False) | np.append(False, is_bent)
        if not is_rough.any() and self.problem.form.is_continuous.all():
            return actions
        parts = np.arange(_SPLIT) / _SPLIT
        is_rough |= (np.diff(actions)[~self.problem.form.is_continuous] != 0).any(0)
        fine = actions[:, :-1, None] + np.diff(actions)[:, :, None] * parts
        cells = np.flatnonzero(is_rough)
        places = self.low + (self.high - self.low) / self._cells * (cells[:, None] + parts).ravel()
        nearest = actions[:, (cells[:, None] + (parts >= 0.5)).ravel()]
        fine[:, cells] = self._best([places], nearest).reshape(len(actions), -1, _SPLIT)
        return np.column_stack([fine.reshape(len(actions), -1), actions[:, -1]])

    @cached_property
    def table(self) -> np.ndarray:
        """The policy in the layout that `laws` reads."""
        grid = self.field.grid
        axes = [
            np.linspace(low, high, n + 1)
            for low, high, n in zip(self.low, self.high, self._cells, strict=True)
        ]
        for k in grid.exact:
            axes[k] = self._nodes_within(k)
        actions = self._best(axes, grid.resample(self.field.actions, axes, 1))
        shape, spans = tuple(self._cells + 1), _spans(self.problem, actions)
        if len(axes) == 1 and len(actions) and not grid.exact:
            actions = self._split(actions, spans)
            shape = actions.shape[1:]
        return _table(self.field, self.low, self.high, actions.reshape(len(actions), *shape), spans)

    @cached_property
    def controller(self) -> Controller:
        return controller([self])

    def bias(self, states: np.ndarray) -> np.ndarray:
        """Extended along straight lines outside the box."""
        states, inside = self.clamp(states)
        field, beyond = self.field, states - inside
        stretch = np.maximum(np.abs(beyond / field.grid.step[:, None]).max(0), 1.0)
        edge, within = (
            field.grid.interpolate(field.whole_bias, points) for points in (inside, inside - beyond / stretch)
        )
        return edge + stretch * (edge - within)

    @cached_property
    def _values(self) -> tuple[Scheme, np.ndarray]:
        """A scheme and its table. Noise that spans many cells is averaged on a coarser grid, for speed."""
        field, scheme, problem = self.field, self.field.scheme, self.problem
        grid, bias = field.grid, field.bias
        if scheme.effort > 4 * 6**problem.dimension:
            outputs = problem.kernel.packed(grid.nodes, field.actions, field.theta)
            spread = np.sqrt(problem.eps * problem.variances(outputs) @ np.abs(field.mass)) / grid.step
            nodes = np.minimum(grid.shape, np.maximum(1.5 * np.array(grid.shape) / np.maximum(spread, 1), 48))
            coarser = replace(grid, shape=tuple(nodes.astype(int).tolist()))
            scheme = scheme_for(problem, coarser, scheme.is_monotone, scheme.shape)
            bias = grid.resample(bias[None], scheme.grid.axes, 4)[0]
        return scheme, scheme.table(bias)

    def worth(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """r + E W(x')/eps, up to a term in the state alone."""
        scheme, table = self._values
        points = doubles(self.problem.unwrap(states, self.field.grid.centre))
        return scheme.maximise(self.field.theta, table, points, np.array(actions, order="C"), EVALUATE)[-1]

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """At states that it is trusted on."""
        gaps = np.empty(states.shape[1])
        for first in range(0, len(gaps), _BATCH):
            batch = slice(first, first + _BATCH)
            _, points = self.clamp(states[:, batch])
            gaps[batch] = self.worth(points, self.controller(points)) - self.worth(points, actions[:, batch])
        return self.problem.eps * np.fmax(gaps, 0.0)


def outline(field: Field) -> Outline:
    """From the actions at the nodes as they are, less a rim where the edge distorts them."""
    grid, scheme, problem = field.grid, field.scheme, field.scheme.problem
    rims = grid.is_cut * (np.array(grid.shape) // _RIM)[:, None]
    kept = [
        slice(first, count - last) for (first, last), count in zip(rims.tolist(), grid.shape, strict=True)
    ]
    shaped = field.actions.reshape(len(field.actions), *grid.shape)[:, *kept]
    low, high = np.array([axis[own][[0, -1]] for axis, own in zip(grid.axes, kept, strict=True)]).T
    for k in np.flatnonzero(grid.is_periodic & ~grid.is_exact):
        shaped, high[k] = np.concatenate([shaped, shaped.take([0], k + 1)], k + 1), high[k] + grid.step[k]
    policy = _controller(problem, [_table(field, low, high, shaped, _spans(problem, field.actions))], ())
    table = cache(lambda: scheme.table(field.bias))

    def loss_rates(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        points = problem.unwrap(states, (low + high) / 2).clip(low[:, None], high[:, None])
        twice, both = doubles(np.tile(points, 2)), doubles(np.hstack([policy(points), actions]))
        worth = scheme.maximise(field.theta, scheme.table_at(table(), twice), twice, both, EVALUATE)[-1]
        return np.subtract(*worth.reshape(2, -1))

    return Outline(policy, loss_rates)


def _spans(problem: Problem, actions: np.ndarray) -> np.ndarray:
    ranges = problem.system.actions.high - problem.system.actions.low
    return ranges if (ranges < np.inf).all() else np.where(ranges < np.inf, ranges, np.ptp(actions, axis=1))


def _table(
    field: Field, low: np.ndarray, high: np.ndarray, shaped: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """`shaped` has an axis for the actions, and then one for each state."""
    problem, is_exact, cells = field.scheme.problem, field.grid.is_exact, np.array(shaped.shape[1:]) - 1
    limits, states = problem.system.actions, len(cells)
    slopes = np.zeros((len(shaped), states))
    for action in np.flatnonzero(limits.high - limits.low == np.inf):
        slopes[action] = [
            np.median(np.diff(shaped[action].take([0, -1], k), axis=k)) / n for k, n in enumerate(cells)
        ]
    per_unit = cells / (high - low)
    jumps = spans * problem.form.is_continuous / (32 if states == 1 else 3)
    if states > 1 and problem.form.has_kinks_in_action:
        jumps = np.minimum(jumps, [least_jump(values, ~is_exact) for values in shaped])
    turns = np.where(is_exact, np.rint(problem.periods * per_unit), problem.periods * per_unit)
    records = np.array([low, per_unit, cells, turns, is_exact]).T
    bounds = np.column_stack([limits.low, limits.high, jumps, slopes])
    return laws.table(records, bounds, shaped.reshape(len(shaped), (cells + 1).prod()))


def least_jump(values: np.ndarray, is_real: np.ndarray) -> float:
    """A change across a cell that is far more than the action's slope accounts for.

    A fixed cost makes an action jump by any share of its range, and values between pay it for little.
    """
    usual = 0.0
    for k in np.flatnonzero(is_real):
        changes = np.abs(np.diff(values, axis=k))
        if (changes := changes[changes > 1e-6 * np.ptp(values)]).size:
            usual += float(np.quantile(changes, 0.75))
    return _STEEPEST * usual or np.inf


def controller(layers: Sequence[Layer]) -> Controller:
    """Each layer serves the states that those before it do not hold."""
    tables = [layer.table.copy() for layer in layers]
    for table in tables[:-1]:
        table[laws.NEXT] = len(table)
    return _controller(layers[0].problem, tables, tuple(layer.region for layer in layers))


def _controller(problem: Problem, tables: list[np.ndarray], regions: tuple[np.ndarray, ...]) -> Controller:
    law = laws.on_line if problem.dimension == 1 and not problem.lattices else laws.in_space
    policy = Controller(law, np.concatenate(tables), len(problem.system.actions), regions=regions)
    return problem.system.constraints.after(policy) if problem.system.constraints else policy


def joined_bias(layers: Sequence[Layer], states: np.ndarray) -> np.ndarray:
    """Each layer carries on from the edge of the one inside it."""
    values, left, reached = np.zeros(states.shape[1]), np.arange(states.shape[1]), None
    for layer in layers:
        given, inside = layer.clamp(states[:, left])
        values[left] += layer.bias(given if layer is layers[-1] else inside)
        values[left] -= 0.0 if reached is None else layer.bias(reached)
        is_beyond = (given != inside).any(0)
        left, reached = left[is_beyond], inside[:, is_beyond]
        if not left.size:
            break
    return values
