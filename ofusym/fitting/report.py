"""What `fit` returns."""

import html
import math
from dataclasses import dataclass

from ofusym.results import ByName, counted, table


@dataclass(frozen=True)
class ResidualSummary:
    size: float  # root mean square, over what the model's noise allows; NaN if it has none
    correlation: float  # of each residual with the next


@dataclass(frozen=True)
class Errors:
    """Root mean squares, in the reading's own unit."""

    one_step: float
    free_run: float


@dataclass(frozen=True)
class Fit:
    estimate: ByName[float]  # NaN for a parameter that is in no equation
    interval: ByName[tuple[float, float]]  # each on its own, at level 1 - delta
    method: ByName[str]  # of each interval: "wald", "profile", "scan" or "range"
    intervals_valid: bool
    delta: float
    criterion: str
    log_likelihood: float
    converged: bool
    transitions: int
    dropped: int
    residuals: ByName[ResidualSummary]  # for each sensor, and each state whose equation was fitted
    validation: ByName[Errors] | None
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        level = f"{100 * (1 - self.delta):g}% interval" + ("" if self.intervals_valid else " (NOT VALID)")
        rows = [(name, *_shown(self.estimate[name], *self.interval[name])) for name in self.estimate]
        count = counted(self.transitions, "transition")
        count += f", {self.dropped:,} dropped" if self.dropped else ""
        count += "" if self.converged else ", not converged"
        count += "" if math.isnan(self.log_likelihood) else f"; log-likelihood {self.log_likelihood:.2f}"
        parts = [table(("parameter", "estimate", level), rows), count]
        if self.validation:
            errors = [
                (name, f"{own.one_step:.4g}", f"{own.free_run:.4g}") for name, own in self.validation.items()
            ]
            parts.append(table(("validation", "one-step RMSE", "free-run RMSE"), errors))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        warnings = "".join(f"<li>{html.escape(warning)}</li>" for warning in self.warnings)
        return f"<pre>{html.escape(str(self))}</pre>" + (f"<ul>{warnings}</ul>" if warnings else "")


def _shown(estimate: float, low: float, high: float) -> tuple[str, str]:
    """With enough digits to tell the ends apart."""
    ratio = max(abs(low), abs(high)) / (high - low) if high > low else 1.0
    digits = min(12, max(4, 2 + math.ceil(math.log10(ratio))))
    interval = f"[{low:.{digits}g}, {high:.{digits}g}]"
    return "none" if math.isnan(estimate) else f"{estimate:.{digits}g}", interval
