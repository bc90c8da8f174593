"""From a bias to its greedy controller: the constants of the compiled law."""

from functools import cached_property
from typing import Any

import numpy as np

from ofusym.planning.ridge import chart, choosing, law, trials
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.dynamics import degree_in_actions
from ofusym.planning.ridge.problem import Problem
from ofusym.runtime.constraints import projection_for
from ofusym.runtime.projection import Projection
from ofusym.runtime.tiles import Controller, doubles

_LONG_STEP = 0.5  # spreads by which actions move the state in one step; past that, one expansion is too few
_LEAST_BEND = 0.5  # of its mean: where W is locally flat or convex, a full Newton step would overshoot
_MOST_SWEEPS = 8


class Greedy:
    """What the step adds to the curvature in the actions is averaged over some typical states."""

    def __init__(self, problem: Problem) -> None:
        self._problem, system, dynamics = problem, problem.system, problem.dynamics
        self._code, self._states = system.equations, problem.typical
        self._resting = np.repeat(problem.start.rest[:, None], self._states.shape[1], axis=1)
        self._move = problem.move(self._states, self._resting)
        self._move = self._move._replace(covariances=self._move.covariances.mean(1, keepdims=True))
        drift, places, values = dynamics.rates(self._states, self._resting)
        self._variances, is_diagonal = np.zeros(len(drift)), places[:, 0] == places[:, 1]
        self._variances[places[is_diagonal, 0]] = dynamics.length * values[is_diagonal].mean(1)
        # With no noise a wall would hide from the law that an action can leave it.
        pushed = dynamics.length * np.abs(problem.start.pushes) @ problem.action_scales
        self._variances = np.maximum(self._variances, pushed**2 / 4)
        slopes = problem.chart.after(self._states + dynamics.length * drift, self._variances[:, None])[1]
        # For each coordinate, state and typical point: how the one answers the drift of the other.
        self._responses = self._averaging[problem.chart.states][:, :, None] * slopes[:, None, :]
        self._passes = (
            3 if (pushed > _LONG_STEP * problem.start.spread * np.sqrt(len(system.actions))).any() else 1
        )

    @cached_property
    def _averaging(self) -> np.ndarray:
        dynamics, start, d = self._problem.dynamics, self._problem.start, len(self._states)
        if not dynamics.is_followed:
            return np.eye(d)
        steps = np.diag(start.spread / 100)
        points = self._problem.inside(start.centre[:, None] + np.hstack([steps, -steps]))
        drifts = self._code.kernel("drift").packed(
            points, np.repeat(self._resting[:, :1], 2 * d, 1), dynamics.theta
        )
        slopes = np.nan_to_num((drifts[:, :d] - drifts[:, d:]) / (2 * steps.diagonal()))
        return dynamics.step.averaged(slopes[..., None], np.zeros((d, d, 1)))[0][..., 0]

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The coordinates' drift and the reward's Hessian in the actions, if parabolas give the best."""
        code, system = self._code, self._problem.system
        degrees = [degree_in_actions(system, name) for name in ("noise", "drift", "reward")]
        if any(choices is not None for choices in system.actions.choices) or (degrees > np.arange(3)).any():
            return None
        if not system.actions:
            return None
        pushes, _, hessians = code.kernel(*choosing.SLOPES)(
            self._states, self._resting, self._problem.dynamics.theta
        )
        bends = np.linalg.eigvalsh(np.nan_to_num(hessians).T)
        if bends.max() > 1e-9 * np.abs(bends).max():
            return None
        responses = np.broadcast_to(self._responses, (*self._responses.shape[:2], pushes.shape[2]))
        return responses.transpose(2, 0, 1) @ pushes.transpose(2, 0, 1), hessians.mean(2)

    def controller(self, bias: Bias, box: np.ndarray, saturation: np.ndarray) -> Controller:
        """For each coordinate: the ends within which the fit is trusted, and its saturation."""
        problem, system, safe = self._problem, self._problem.system, self._problem.first_bias
        variances = bias.variances(self._move)
        bends = bias.profiles(self._move.after, variances)[2].mean(1)
        hessian = bias.curvature + (bias.directions.T * bends) @ bias.directions
        drift = self._code.kernel("drift")
        own = self._for_parabolas(bias, hessian) if self._slopes else self._for_search(bias)
        own["rows"] = max(own["rows"], drift.rows)
        struct = law.Law(
            states=len(system.states),
            actions=len(system.actions),
            size=len(problem.chart),
            ridges=bias.ridges,
            bends=len(own["from_bends"]),
            passes=self._passes,
            length=problem.dynamics.length,
            theta=doubles(problem.dynamics.theta),
            numbers=drift.numbers,
            drift=drift.address,
            is_followed=problem.dynamics.is_followed,
            averaging=doubles([self._averaging, self._averaging.T] if problem.dynamics.is_followed else []),
            coordinates=self._coordinates(hessian, box, saturation),
            variances=doubles(variances),
            heights=doubles(bias.heights),
            from_point=doubles(np.column_stack([bias.offsets, bias.directions])),
            from_slopes=doubles(np.column_stack([bias.slope, bias.curvature, bias.directions.T])),
            pull=doubles(safe.curvature),
            low=system.actions.low,
            high=system.actions.high,
            **own,
        )
        policy = Controller(law.act, struct.as_doubles(), len(system.actions))
        return system.constraints.after(policy) if system.constraints else policy

    def _coordinates(
        self, hessian: np.ndarray, box: np.ndarray, saturation: np.ndarray
    ) -> list[law.Coordinate]:
        own = self._problem.chart
        return [
            law.Coordinate(
                state=state,
                expect=0 if own.axes[i, chart.KIND] == chart.PLAIN else chart.expect.address,
                axis=own.axes[i],
                variance=self._variances[state],
                centre=own.centre[i],
                per_unit=1 / own.unit[i],
                bend=hessian[i, i],
                low=box[i, 0],
                high=box[i, 1],
                middle=saturation[i, 0],
                half=saturation[i, 1],
            )
            for i, state in enumerate(own.states.tolist())
        ]

    @cached_property
    def _projection(self) -> Projection:
        system = self._problem.system
        return (
            projection_for(self._code, "limit", system.actions) if system.constraints else Projection.blank()
        )

    def _for_parabolas(self, bias: Bias, hessian: np.ndarray) -> dict[str, Any]:
        assert self._slopes
        (pushes, reward), length, kernel = (
            self._slopes,
            self._problem.dynamics.length,
            self._code.kernel(*choosing.SLOPES),
        )
        m, scales = len(reward), self._problem.action_scales
        bends, axes = np.linalg.eigh(
            -length * (pushes.mT @ hessian @ pushes).mean(0) * np.outer(scales, scales)
        )
        added = (axes * np.abs(bends)) @ axes.T / np.outer(scales, scales)
        roots, total = np.sqrt(added.diagonal()) + 1e-150, added - reward
        along = ((bias.directions @ pushes) ** 2).mean(0).T
        constant = (pushes * (bias.curvature @ pushes)).sum(1).mean(0)
        units = 1 / np.sqrt(
            np.maximum(total.diagonal(), 1e-9 * (total.diagonal() * scales**2).max() / scales**2) + 1e-150
        )
        coupling = np.abs(total * np.outer(units, units) - np.eye(m)).sum(1).max()
        drift, slope, bend = (kernel.blocks[name].entries for name in choosing.SLOPES)
        places = [
            *drift.tolist(),
            *([1, j] for (j,) in slope.tolist()),
            *([-1, m + j * m + k] for j, k in bend.tolist()),
        ]
        return {
            "choose": choosing.by_parabolas.address,
            "kernel": kernel.address,
            "rows": kernel.rows + m + m * m + 1,
            "rest": doubles(self._problem.start.rest),
            "from_bends": doubles(-length * np.column_stack([along, constant])),
            "projection": self._projection.replaced(units=units),
            "trials": m * int(min(1 + 10 * coupling, _MOST_SWEEPS)),
            "table": np.append(added / np.outer(roots, roots), _LEAST_BEND * added.diagonal()),
            "places": np.array(places, dtype=np.int64),
            "counts": np.array([len(drift), len(places)], dtype=np.int64),
        }

    @cached_property
    def _search(self) -> dict[str, Any]:
        """The part that no bias changes."""
        code, problem, actions = self._code, self._problem, self._problem.system.actions
        is_noisy = degree_in_actions(problem.system, "noise") > 0
        kernel = code.kernel("drift", "reward", *(["covariance"] if is_noisy else []))
        driven = np.flatnonzero(code.mentions("drift", "actions").any(1)).tolist()
        rows = {(i, j): 0 for i in driven for j in driven if j <= i}
        if is_noisy:
            changes = zip(
                kernel.blocks["covariance"].rows().items(),
                code.mentions("covariance", "actions"),
                strict=True,
            )
            rows |= {(i, j): row - kernel.inputs for ((i, j), row), is_changed in changes if is_changed.any()}
        table = trials.table(
            actions, problem.start.rest, problem.action_scales / 2, bool(problem.system.constraints)
        )
        return {
            "choose": choosing.by_search.address,
            "kernel": kernel.address,
            "rows": kernel.rows + 2 * len(actions) + 1,
            "rest": doubles(problem.start.rest),
            "projection": self._projection,
            "trials": len(table),
            "table": table,
            "places": np.array([[*pair, row] for pair, row in rows.items()], dtype=np.int64).reshape(-1, 3),
            "counts": np.array([kernel.rows], dtype=np.int64),
        }

    def _for_search(self, bias: Bias) -> dict[str, Any]:
        responses, (i, j, _) = self._responses.transpose(2, 0, 1), self._search["places"].T
        along = bias.directions @ responses
        constant = (responses.mT @ bias.curvature @ responses).mean(0)[i, j]
        table = np.column_stack([(along[..., i] * along[..., j]).mean(0).T, constant])
        return self._search | {"from_bends": doubles(table * (0.5 + 0.5 * (i != j))[:, None])}
