"""The HTML report, and the shorter view that notebooks show."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup

from ofusym.experiments import summary
from ofusym.experiments.report import charts
from ofusym.experiments.report.policies import Comparison
from ofusym.experiments.report.style import Canvas
from ofusym.experiments.storage.records import VERSION
from ofusym.experiments.trial import Experiment
from ofusym.figures import new_figure
from ofusym.language.mathml import mathml

if TYPE_CHECKING:
    from ofusym.experiments.results import Learning

# Text stays text, in the reader's fonts; and the same result gives the same bytes.
_SETTINGS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ofusym",
    "svg.image_inline": True,
    "text.usetex": False,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


class Picture(NamedTuple):
    svg: Markup
    remark: str | None


def report(result: Learning, experiment: Experiment) -> str:
    agent = charts.featured(result)
    first, comparison = result.agents[agent].runs[0], Comparison(result, experiment)
    has_path = first.trajectory is not None and len(first.trajectory.times) > 0

    def chart(draw: Callable[[Canvas, Learning], None]) -> Picture:
        return _picture(lambda figure: draw(figure, result))

    return (
        _templates()
        .get_template("report.html")
        .render(
            result=result,
            summary=summary,
            charts=charts,
            version=VERSION,
            featured=agent,
            first=first,
            mathematics={heading: map(Markup, lines) for heading, lines in mathml(experiment.model).items()},
            regret=chart(charts.draw_regret),
            intervals=result.truth and chart(charts.draw_intervals),
            policy=comparison.is_possible and _picture(comparison.draw),
            trajectory=has_path and chart(charts.draw_trajectory),
        )
    )


def notebook_view(result: Learning) -> str:
    context = {"summary": summary, "featured": charts.featured(result), "overview": _picture(result.draw)}
    return _templates().get_template("notebook.html").render(result=result, **context)


def _picture(draw: Callable[[Canvas], str | None]) -> Picture:
    text = io.StringIO()
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser's fonts have it
        figure = new_figure()
        remark = draw(figure)
        figure.savefig(text, format="svg", metadata=_NO_METADATA)
    svg = text.getvalue()
    return Picture(Markup(svg[svg.index("<svg") :]), remark)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
