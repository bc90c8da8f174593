"""What `learn` returns: the findings, with their views. Matplotlib loads only for a picture."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ofusym.experiments import summary
from ofusym.experiments.job import Task
from ofusym.experiments.report.charts import draw_overview
from ofusym.experiments.results import AgentResult, Findings, Trial
from ofusym.figures import Figure
from ofusym.results import ByName

_TROUBLES = {"failure": "diverged", "contradiction": "had data that contradict every theta"}


class Learning(Findings):
    def with_runs(self, runs: Mapping[Task, Trial]) -> "Learning":
        """Fill in an experiment that has no agents yet. They come in the order of their first run here."""
        grouped: dict[str, list[Trial]] = {}
        for task, run in runs.items():
            grouped.setdefault(task.agent, []).append(run)
        agents = ByName((name, AgentResult.of(own)) for name, own in grouped.items())
        return replace(self, agents=agents, warnings=(*self.warnings, *_troubles(agents)))

    def draw(self, figure: Figure) -> None:
        """Plot the expected regret, and the intervals shrinking around the truth."""
        if self.agents:
            draw_overview(figure, self)

    def __str__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str | None:
        from ofusym.experiments.report.rendering import notebook_view

        return notebook_view(self) if self.agents else None

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def _troubles(results: Mapping[str, AgentResult]) -> Iterator[str]:
    for name, result in results.items():
        for kind, what in _TROUBLES.items():
            if troubled := [run for run in result.runs if getattr(run, kind)]:
                count, first = f"{len(troubled)} of {len(result.runs)} runs", troubled[0]
                yield f"{name}: {count} {what}; in run {first.run}, {getattr(first, kind)}"
