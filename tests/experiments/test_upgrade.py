import json
import operator
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import ofusym
from ofusym.agents import Strategy
from ofusym.experiments.storage.records import from_record, record_of

pytestmark = pytest.mark.usefixtures("no_report")
# Written by ofusym 0.1.0. Never regenerate it: every later release must read it as it is.
STORED = Path(__file__).with_name("format1_fixed")
MANIFEST = json.loads((STORED / "experiment.json").read_text())
FIXED = MANIFEST["model"]["text"]
EULER = FIXED.replace("clock fixed", "clock euler")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "study")


def learn(text, out, runs=2):
    # This strategy has no bytecode, so its fingerprint is the same on every Python.
    agents = ["ofu", Strategy("plain", operator.attrgetter("estimate"))]
    log = {"x": [1, 0.5, 0.75], "u": [0, 1, -1]}
    return ofusym.learn(ofusym.parse(text), 5, agents, runs=runs, log=log, workers=1, out=out)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_fixed_clock_of_format_1_opens_whole_as_an_euler_clock():
    result = ofusym.read_experiment(STORED)
    assert result.model.text == EULER != FIXED
    assert ofusym.solve(ofusym.parse(result.model.text)).gain == pytest.approx(MANIFEST["gain"], rel=1e-6)
    for name in MANIFEST["agents"]:
        record = json.loads((STORED / "runs" / name / "0.json").read_text())
        del record["experiment"], record["agent"]
        assert record.items() <= record_of(result.agents[name].runs[0]).items()


@pytest.mark.parametrize("release", ["0.1.0", "99"])
def test_format_1_resumes_once_the_model_says_euler(folder, performed, bits, monkeypatch, release):
    monkeypatch.setattr(ofusym, "__version__", release)
    learn(EULER, folder)
    resumed = learn(EULER, folder, runs=3)
    assert performed == [("ofu", 1), ("plain", 1), ("ofu", 2), ("plain", 2)]
    assert bits(ofusym.read_experiment(folder)) == bits(resumed)
    assert contents(STORED / "runs").items() < contents(folder / "runs").items()
    assert json.loads((folder / "experiment.json").read_text())["version"] == 2
    assert any("0.1.0 made the first runs" in warning for warning in resumed.warnings) == (release == "99")


def test_an_upgraded_folder_belongs_to_the_release_that_added_to_it(folder, monkeypatch):
    monkeypatch.setattr(ofusym, "__version__", "98")
    learn(EULER, folder)
    monkeypatch.setattr(ofusym, "__version__", "99")
    with pytest.raises(ofusym.ModelError, match="cannot add"):
        learn(EULER, folder, runs=3)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_model_that_still_says_fixed_is_told_the_step_and_nothing_changes(folder, is_resumed):
    if is_resumed:
        learn(EULER, folder)
    before = contents(folder)
    with pytest.raises(ofusym.ModelError, match="change `fixed` to `euler`"):
        learn(FIXED, folder, runs=3)
    assert contents(folder) == before


def test_a_new_folder_keeps_a_fixed_clock_and_takes_no_run_of_format_1(tmp_path):
    learn(FIXED, tmp_path, runs=1)
    assert ofusym.read_experiment(tmp_path).model.text == FIXED
    shutil.copy(STORED / "runs/ofu/0.json", tmp_path / "runs/ofu")
    with pytest.raises(ofusym.ModelError, match="belongs elsewhere"):
        ofusym.read_experiment(tmp_path)


def test_unknown_fields_are_ignored_and_kept(tmp_path, bits):
    first = learn(EULER, tmp_path, runs=1)
    for path, part in ((tmp_path / "experiment.json", "model"), (tmp_path / "runs/ofu/0.json", "theory")):
        record = json.loads(path.read_text())
        record["later"] = record[part]["later"] = [1]
        path.write_text(json.dumps(record))
    assert bits(ofusym.read_experiment(tmp_path)) == bits(first)
    learn(EULER, tmp_path)
    assert json.loads((tmp_path / "experiment.json").read_text())["later"] == [1]


def test_a_missing_field_takes_its_default():
    @dataclass
    class Later:
        gain: float
        switches: tuple[float, ...] = (1.0,)

    assert from_record(Later, MANIFEST) == Later(MANIFEST["gain"], (1.0,))
