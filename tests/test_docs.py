"""The manual's examples run. A page's blocks share a folder and a namespace, in order."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import ofusym
from ofusym.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(ofu|sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for kind, text in BLOCK.findall(page.read_text("utf-8")):
        if kind == "ofu":
            assert ofusym.parse(text).states
            if named := re.match(r"# (\w+\.ofu)\n", text):
                Path(named[1]).write_text(text, "utf-8")
        elif kind == "python":
            exec(compile(text, str(page), "exec"), namespace)
        else:
            for line in text.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                done = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (program, done.exit_code) == ("ofusym", 0), f"{line}\n{done.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
