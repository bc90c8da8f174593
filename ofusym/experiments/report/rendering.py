"""Templates and charts as HTML, and the short view that notebooks show."""

import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup

from ofusym.experiments import summary
from ofusym.experiments.report import charts
from ofusym.experiments.results import Findings
from ofusym.figures import new_figure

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


def notebook_view(result: Findings) -> str:
    overview = picture(charts.draw_overview, result)
    return render("notebook.html", result, overview=overview, featured=charts.featured(result))


def render(template: str, result: object, **parts: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    parts |= {"summary": summary, "charts": charts}
    return templates.get_template(template).render(result=result, **parts)


def picture(draw: Callable[..., str | None], *subject: Any) -> Picture:
    text = io.StringIO()
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser's fonts have it
        figure = new_figure()
        remark = draw(figure, *subject)
        figure.savefig(text, format="svg", metadata=_NO_METADATA)
    svg = text.getvalue()
    return Picture(Markup(svg[svg.index("<svg") :]), remark)
