import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ofusym
from ofusym.agents import Strategy
from ofusym.language.mathml import mathml

MODELS = Path(__file__).parents[2] / "models"
HOSTILE = '_<script>alert("$x^")</script>温度'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def report_of(model, folder, **options):
    ofusym.learn(model, horizon=2, workers=1, out=folder, **options)
    page = Page((folder / "report.html").read_text(encoding="utf-8"))
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not {"script", "link", "iframe"} & set(page.tags)
    return page


def test_the_report_has_every_part_and_keeps_text_as_text(room, tmp_path):
    model = ofusym.parse(f"# {HOSTILE}\n{room.source.text}", file="<script>.ofu")
    agents = [Strategy(HOSTILE, lambda s: s.estimate), "thompson", "oracle"]
    page = report_of(model, tmp_path, agent=agents, runs=2, truths="random")
    assert page.tags.count("svg") == 6 and "math" in page.tags
    for part in (
        "ratio of means",
        "true power",
        "theorem's shape",
        "optimal policy",
        "eluder dimension",
        "contraction",
        "proved",
        "coverage",
    ):
        assert part in page.text
    assert page.text.count(HOSTILE) > 5


def test_a_sweep_s_report_has_its_chart_and_links_to_each_value(room, tmp_path, no_report):
    agents = [Strategy(HOSTILE, lambda s: s.estimate), "thompson"]
    swept = ofusym.sweep(room, "loss", [0.2, 0.4], 1, agent=agents, runs=2, workers=1, out=tmp_path)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    links = [link for link in page.links if not link.startswith("#")]
    assert len(links) == 2 and all((tmp_path / link).is_file() for link in links)
    for shown in (page, Page(swept._repr_html_())):
        assert shown.tags.count("svg") == 1 and "script" not in shown.tags and HOSTILE in shown.text


def test_the_policy_of_two_states_is_a_map(tmp_path):
    text = "state x[2] = 0\naction u\nparam b in [0.5, 2] = 1\nnext(x) = 0.5*x + b*u + dW\ncost = x @ x + u^2"
    assert "Optimal u" in report_of(ofusym.parse(text), tmp_path).text


def test_the_policy_of_a_larger_linear_model_is_its_gains(tmp_path):
    model = ofusym.load(MODELS / "aircraft.ofu")
    text, gains = report_of(model, tmp_path).text, ofusym.solve(model).policy(np.eye(3))
    assert all(f"{gain:.2f}" in text for gain in gains.flat)


def test_a_stored_result_with_a_diverged_run_shows_in_a_notebook():
    page = Page(ofusym.read_experiment(Path(__file__).with_name("format1"))._repr_html_())
    assert page.tags.count("svg") == 1
    assert "diverged" in page.text and "expected regret" in page.text


def typeset(text):
    """Each line's characters in order, with fractions and powers marked."""
    lines = [line for group in mathml(ofusym.parse(text)).values() for line in group]
    marked = (re.sub(r"<(mfrac|msup)>", r"\g<0>\1:", line).replace("<wbr>", "") for line in lines)
    return ["".join(ElementTree.fromstring(f"<p>{line}</p>").itertext()) for line in marked]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("x - (x - 1)", "x−(x−1)"),
        ("-(x + 1)*2", "−(x+1)·2"),
        ("x*-x", "x(−x)"),
        ("(x + 1)/2/x", "mfrac:mfrac:x+12x"),
        ("(-x)^2", "msup:(−x)2"),
        ("2*3e-4", "2·3×msup:10−4"),
        ("where(x <= 1, lambda, long_name*x)", "where(x≤1,λ,long_name·x)"),
    ],
)
def test_mathematics_keeps_the_meaning(written, shown):
    assert f"reward={shown}" in typeset(
        f"state x = 1\nconst lambda = 1\nlet long_name = 2\nnext(x) = x\nreward = {written}"
    )


def test_a_big_vector_model_stays_short():
    lines = typeset(
        f"state x[40] = 0\nparam A[40,40] in [-1, 1] = {[[0.01] * 40] * 40}\nnext(x) = A @ x + dW"
    )
    assert lines[0] == "next(x)=A•x+dW"
    assert max(map(len, lines)) < 200


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.ofu")), ids=lambda path: path.stem)
def test_every_statement_of_the_library_is_typeset(path):
    text = path.read_text()
    assert len(typeset(text)) == len(re.findall(r"^\w", text, re.MULTILINE))
