"""What `learn` returns: the findings, with their views. Matplotlib loads only for a picture."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ofusym.experiments import summary
from ofusym.experiments.differences import differences
from ofusym.experiments.report.charts import draw_overview
from ofusym.experiments.results import ORACLE, AgentResult, Findings, LeftOut, Outcome, Task, Trial
from ofusym.figures import Figure
from ofusym.results import ByName

_TROUBLES = {"failure": "diverged", "contradiction": "had data that contradict every theta"}
_NOTABLE = 0.1  # of the least mean regret: a doubt from the optimal gains that is worth a warning
_NAMED_VALUES = 6  # of a truth, in one line of a warning


class Learning(Findings):
    def with_runs(self, runs: Mapping[Task, Outcome]) -> "Learning":
        """Fill in an experiment that has no agents yet. They come in the order of their first run here."""
        grouped: dict[str, list[Trial]] = {}
        left_out: dict[int, LeftOut] = {}
        for task, outcome in runs.items():
            if isinstance(outcome, LeftOut):
                left_out[task.run] = outcome
            else:
                grouped.setdefault(task.agent, []).append(outcome)
        agents = ByName((name, AgentResult.of(own)) for name, own in grouped.items())
        found = replace(
            self,
            agents=agents,
            differences=tuple(differences(agents)),
            left_out=tuple(left_out[run] for run in sorted(left_out)),
            converged=self.converged and not left_out,
            rules=ByName((name, rule) for name, rule in self.rules.items() if name in agents),
        )
        doubts = _of_drawn_truths(found) if self.truths == "random" else ()
        return replace(found, warnings=(*self.warnings, *doubts, *_troubles(agents), *_former_rules(found)))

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


def _former_rules(result: Findings) -> Iterator[str]:
    for name, rule in result.rules.items():
        yield (
            f"this folder was begun when '{name}' meant the rule that is now '{rule}', and all its runs "
            f"of '{name}' follow that rule; today's '{name}' needs another folder"
        )


def _of_drawn_truths(result: Findings) -> Iterator[str]:
    errors = {run.run: run.gain_error for agent in result.agents.values() for run in agent.runs}
    if result.left_out:
        first, count = result.left_out[0], len(result.left_out)
        values = [f"{name} = {value:.4g}" for name, value in first.truth.items()]
        place = ", ".join(values if len(values) <= _NAMED_VALUES else [*values[:_NAMED_VALUES], "..."])
        yield (
            f"{count} of {count + len(errors)} truths have no converged optimal plan, and so no regret: "
            f"they are left out for every agent; in run {first.run} ({place}), {first.reason}"
        )
    means = [abs(agent.expected_regret.mean) for name, agent in result.agents.items() if name != ORACLE]
    if means and not result.paired:
        doubt = statistics.fmean(errors.values()) * result.horizon
        if doubt > _NOTABLE * min(means):
            yield f"the optimal gains are known only so well that each mean regret may be off by {doubt:.2g}"
