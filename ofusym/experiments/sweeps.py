"""What `sweep` returns: an experiment for each value, with their tables and chart."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ofusym.experiments import summary
from ofusym.experiments.learning import Learning
from ofusym.experiments.report.comparisons import draw_sweep
from ofusym.experiments.summary import Table
from ofusym.figures import Figure


def spelt(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


@dataclass(frozen=True)
class Sweep:
    name: str
    values: tuple[float, ...]
    converged: bool  # every optimal plan
    warnings: tuple[str, ...]
    results: tuple[Learning, ...]  # one for each value

    @classmethod
    def of(cls, name: str, results: Mapping[float, Learning]) -> "Sweep":
        places: dict[str, list[str]] = {}
        for value, result in results.items():
            for warning in result.warnings:
                places.setdefault(warning, []).append(spelt(value))
        warnings = tuple(f"at {name} = {', '.join(at)}: {warning}" for warning, at in places.items())
        converged = all(result.converged for result in results.values())
        return cls(name, tuple(results), converged, warnings, tuple(results.values()))

    @property
    def by_value(self) -> dict[float, Learning]:
        return dict(zip(self.values, self.results, strict=True))

    @property
    def has_runs(self) -> bool:
        return any(result.agents for result in self.results)

    @property
    def headline(self) -> str:
        first = self.results[0]
        sizes = {summary.size(result) for result in self.results if result.agents}
        parts = [f"{self.name} at {len(self.values)} values"] if self.values[1:] else []
        parts += ["random truths"] if first.truths == "random" else []
        return "; ".join([*parts, f"horizon {first.horizon:g}", *(sizes if len(sizes) == 1 else ())])

    def regrets(self) -> Table:
        names = list(dict.fromkeys(name for result in self.results for name in result.agents))
        rows = []
        for value, result in self.by_value.items():
            agents = result.agents
            gains = [run.gain for agent in agents.values() for run in agent.runs]
            gain = f"{statistics.fmean(gains):.6g}" if gains else "none"
            means = (
                summary.mean(agents[name].expected_regret) if name in agents else "none" for name in names
            )
            rows.append((spelt(value), gain, *means))
        title = "mean optimal gain" if self.results[0].truths == "random" else "optimal gain"
        note = "each agent's mean expected regret, ± its standard error where there are several runs"
        return Table((self.name, title, *names), rows, note)

    def differences(self) -> Table | None:
        tables = {
            value: own for value, result in self.by_value.items() if (own := summary.differences(result))
        }
        if not tables:
            return None
        first = next(iter(tables.values()))
        rows = [(spelt(value), *row) for value, table in tables.items() for row in table.rows]
        return Table((self.name, *first.header), rows, first.note)

    def draw(self, figure: Figure) -> None:
        """Plot each agent's mean expected regret against the value, and the paired differences."""
        if self.has_runs:
            draw_sweep(figure, self.name, self.by_value)

    def __str__(self) -> str:
        if not self.has_runs:
            return "no runs"
        return "\n\n".join(str(part) for part in (self.headline, self.regrets(), self.differences()) if part)

    def _repr_html_(self) -> str | None:
        from ofusym.experiments.report.rendering import picture, render

        return render("sweep_notebook.html", self, chart=picture(self.draw)) if self.has_runs else None

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))
