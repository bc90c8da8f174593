import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
ARGUMENTS = {"compare_agents": ["--runs", "1", "--horizon", "1"]}
EXPECTED = {
    "compare_agents": r"ofu-paper +\d",
    "custom_agent": r"best-of-five +\d.*\nidler +\d",
    "from_a_log": r"heat at 19 degrees: 1\.00",
    "tclab_heater": r"ofusym: .* settles within 0\.[012]\d K",
    "own_plant": r"temperature: 2[01]\.\d+\nloss: 0\.4\d+ .*\npower: [78]\.",
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs(path, tmp_path, monkeypatch, capsys):
    if path.stem == "tclab_heater":
        pytest.importorskip("tclab")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), *ARGUMENTS.get(path.stem, [])])
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(EXPECTED.get(path.stem, r"\d"), printed)
    if path.stem == "tclab_heater":
        ours, pi = map(int, re.findall(r"integrated error (\d+)", printed))
        assert ours < pi
