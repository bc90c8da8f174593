"""The policies that the agents ended on, against the optimal one."""

from typing import Any

import numpy as np

from ofusym.experiments.experiment import Experiment
from ofusym.experiments.report.charts import SHOWN_ACTIONS, SHOWN_STATES, featured
from ofusym.experiments.report.style import FAINT, INK, Panel, colours, label, legend, panels, plain, tame
from ofusym.experiments.results import ORACLE, Findings
from ofusym.figures import Figure
from ofusym.runtime.tiles import Controller, doubles

_LINE_POINTS, _MAP_POINTS, _LABELLED_GAINS = 401, 121, 6


class Comparison:
    """It is shown where the featured agent's first run went: elsewhere a policy's errors cost nothing."""

    def __init__(self, result: Findings, experiment: Experiment) -> None:
        self._result, self._system, self._agent = result, experiment.system, featured(result)
        first = result.agents[self._agent].runs[0]
        self._optimal = _on_states(experiment.truth(first.run).optimum.controller)
        self._learned: dict[str, Controller] = {}
        for name, agent in result.agents.items():
            theta = agent.runs[0].episodes.played[-1]
            is_shown = name != ORACLE or name == self._agent
            if is_shown and np.isfinite(theta).all() and (plan := experiment.planner.solve(theta)):
                self._learned[name] = _on_states(plan.controller)
        self._visited = tame(first.trajectory.states) if first.trajectory else np.empty((0, 0))
        self.is_possible = bool(self._system.actions and self._visited.size and self._agent in self._learned)

    def draw(self, figure: Figure) -> str:
        """Returns what the picture shows."""
        count = len(self._system.states)
        if count == 2:
            return self._maps(figure)
        return self._gains(figure) if count > 2 and self._system.is_linear_quadratic else self._slices(figure)

    def _axis(self, index: int, points: int) -> np.ndarray:
        visited, states = self._visited[:, index], self._system.states
        margin = 0.1 * np.ptp(visited) or 0.1 * abs(visited[0]) or 1.0
        ends = visited.min() - margin, visited.max() + margin
        low, high = np.clip(ends, states.low[index], states.high[index])
        return np.linspace(low, high, points)

    def _slices(self, figure: Figure) -> str:
        states, actions = self._system.states.names[:SHOWN_STATES], self._system.actions.names[:SHOWN_ACTIONS]
        figure.set_figheight(1.0 + 2.2 * len(actions))
        found = panels(figure, len(states) * len(actions), len(states), sharey="row")
        centre, handles = np.median(self._visited, axis=0), {}
        for index, state in enumerate(states):
            axis, points = self._axis(index, _LINE_POINTS), np.repeat(centre[:, None], _LINE_POINTS, axis=1)
            points[index] = axis
            for row, action in enumerate(actions):
                panel = found[row * len(states) + index]
                for name, policy in self._learned.items():
                    colour = colours(self._result.agents)[name]
                    [handles[name]] = panel.plot(axis, policy(points)[row], color=colour, linewidth=2)
                best = self._optimal(points)[row]
                [handles["optimal policy"]] = panel.plot(axis, best, "--", color=INK, lw=1.1)
                handles["states visited"] = _histogram(panel, self._visited[:, index], axis)
                panel.margins(x=0)
                label(panel, x=plain(state), y=plain(action) if index == 0 else "")
        legend(figure, handles)
        return "Each slice holds the other states at their medians." if len(centre) > 1 else ""

    def _maps(self, figure: Figure) -> str:
        actions = self._system.actions.names[:SHOWN_ACTIONS]
        axes = [self._axis(k, _MAP_POINTS) for k in (0, 1)]
        points = doubles([grid.ravel() for grid in np.meshgrid(*axes)])
        optimal, learned = self._optimal(points), self._learned[self._agent](points)
        extent = [end for axis in axes for end in axis[[0, -1]]]
        figure.set_figheight(2.9 * len(actions))
        found = panels(figure, 3 * len(actions), 3, sharex=True, sharey=True)
        x, y = map(plain, self._system.states.names)
        for row, action in enumerate(actions):
            trio = found[3 * row : 3 * row + 3]
            best, own = (values[row].reshape(_MAP_POINTS, -1) for values in (optimal, learned))
            self._trio(trio, plain(action), best, own, "viridis", extent=extent, origin="lower")
            dots = self._visited[:: 1 + len(self._visited) // 500]
            trio[2].plot(*dots.T, ".", color=INK, ms=1.5, alpha=0.4)
            for panel in trio:
                label(panel, panel.get_title("left"), x, y if panel is trio[0] else "")
        return "The dots are states that the run visited."

    def _gains(self, figure: Figure) -> str:
        states, actions = self._system.states.names, self._system.actions.names
        points = doubles(np.hstack([np.zeros((len(states), 1)), np.eye(len(states))]))
        values = (policy(points) for policy in (self._optimal, self._learned[self._agent]))
        optimal, learned = (table[:, 1:] - table[:, :1] for table in values)
        figure.set_figheight(float(np.clip(0.9 + 2.2 * len(actions) / len(states), 1.9, 4)))
        trio = panels(figure, 3, 3, sharey=True)
        images = self._trio(trio, "gains", optimal, learned, None)
        for panel, image in zip(trio, images, strict=True):
            if max(optimal.shape) <= _LABELLED_GAINS:
                panel.set_xticks(range(len(states)), map(plain, states))
                panel.set_yticks(range(len(actions)), map(plain, actions))
                decimals = max(0, 2 - int(np.floor(np.log10(image.norm.vmax))))
                for (row, column), value in np.ndenumerate(image.get_array()):
                    colour = "white" if abs(image.norm(value) - 0.5) > 0.3 else INK
                    text = f"{value:.{decimals}f}"
                    panel.text(column, row, text, ha="center", va="center", fontsize=7.5, color=colour)
        return "The policies are affine: each cell is the change in an action for a unit change in a state."

    def _trio(
        self,
        trio: list[Panel],
        what: str,
        optimal: np.ndarray,
        learned: np.ndarray,
        palette: str | None,
        **options: Any,
    ) -> list[Any]:
        """Both on one scale, then their difference. With no palette, the scale is centred on zero."""
        both = np.stack([optimal, learned])
        scale = {"cmap": palette, "vmin": both.min(), "vmax": both.max()} if palette else _centred(both)
        parts = (
            (f"Optimal {what}", optimal, scale),
            (f"Learned by {plain(self._agent)}", learned, scale),
            ("Learned − optimal", learned - optimal, _centred(learned - optimal)),
        )
        images = []
        for panel, (title, values, colouring) in zip(trio, parts, strict=True):
            images.append(panel.imshow(values, aspect="auto", interpolation="none", **colouring, **options))
            panel.grid(False)
            label(panel, title)
        for panel, image in zip(trio[1:], images[1:], strict=True):
            bar = panel.figure.colorbar(image, ax=panel)
            bar.outline.set_visible(False)
            bar.ax.tick_params(color=FAINT, labelsize=8)
        return images


def _on_states(controller: Controller) -> Controller:
    """Without any filter before it."""
    return getattr(controller, "policy", controller)


def _centred(values: np.ndarray) -> dict[str, Any]:
    reach = np.abs(values).max() or 1.0
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}


def _histogram(panel: Panel, visited: np.ndarray, axis: np.ndarray) -> Any:
    counts, edges = np.histogram(visited, axis[::5])
    heights, floor = 0.3 * np.append(counts, 0) / max(1, counts.max()), panel.get_xaxis_transform()
    return panel.fill_between(
        edges, heights, step="post", transform=floor, color=FAINT, alpha=0.25, linewidth=0
    )
