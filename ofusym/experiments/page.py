"""The HTML report of a stored experiment."""

from markupsafe import Markup

from ofusym.experiments.experiment import Experiment
from ofusym.experiments.report import charts, comparisons
from ofusym.experiments.report.policies import Comparison
from ofusym.experiments.report.rendering import picture, render
from ofusym.experiments.results import Findings
from ofusym.experiments.storage.records import VERSION
from ofusym.language.mathml import mathml


def report(result: Findings, experiment: Experiment) -> str:
    featured = charts.featured(result)
    first, comparison = result.agents[featured].runs[0], Comparison(result, experiment)
    has_path = first.trajectory is not None and len(first.trajectory.times) > 0
    has_truths = result.truths == "random" and len(result.agents[featured].runs) > 1
    return render(
        "report.html",
        result,
        version=VERSION,
        featured=featured,
        first=first,
        mathematics={heading: map(Markup, lines) for heading, lines in mathml(experiment.model).items()},
        regret=picture(charts.draw_regret, result),
        differences=comparisons.rivals(result) and picture(comparisons.draw_differences, result),
        truths=has_truths and picture(comparisons.draw_truths, result),
        intervals=result.truth and picture(charts.draw_intervals, result),
        policy=comparison.is_possible and picture(comparison.draw),
        trajectory=has_path and picture(charts.draw_trajectory, result),
    )
