import json
import operator
import shutil
from dataclasses import dataclass
from functools import partial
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
LOG = {"x": [1, 0.5, 0.75], "u": [0, 1, -1]}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "study")


def learn(text, out, runs=2):
    # This strategy has no bytecode, so its fingerprint is the same on every Python.
    agents = ["ofu", Strategy("plain", operator.attrgetter("estimate"))]
    return ofusym.learn(ofusym.parse(text), 5, agents, runs=runs, log=LOG, workers=1, out=out)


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
    assert json.loads((folder / "experiment.json").read_text())["version"] == 3
    assert any("0.1.0 made the first runs" in warning for warning in resumed.warnings) == (release == "99")


@pytest.mark.parametrize("name", ["format1", "format1_fixed", "format2"])
def test_stored_runs_of_ofu_go_on_under_their_own_rule_and_say_so(name, tmp_path, bits):
    folder = shutil.copytree(STORED.with_name(name), tmp_path / "study")
    stored = ofusym.read_experiment(folder)
    assert stored.rules == {"ofu": "ofu-biased"} and "ofu (as ofu-biased)" in str(stored)
    assert stored.agents.ofu.runs[0].truth == stored.truth
    if name == "format1":  # its log was not kept
        return
    model = ofusym.parse(stored.model.text, file=stored.model.file)
    go_on = partial(ofusym.learn, model, stored.horizon, runs=2, log=stored.log and LOG, workers=1)
    resumed, biased = go_on(out=folder), go_on("ofu-biased").agents["ofu-biased"]
    assert bits(resumed.agents.ofu.runs[0]) == bits(stored.agents.ofu.runs[0])
    assert bits(resumed.agents.ofu.runs[1]) == bits(biased.runs[1])
    for result in (resumed, ofusym.read_experiment(folder)):
        assert sum("now 'ofu-biased'" in warning for warning in result.warnings) == 1

    assert not go_on(out=tmp_path / "new").rules
    shutil.copy(tmp_path / "new/runs/ofu/1.json", folder / "runs/ofu")
    with pytest.raises(ofusym.ModelError, match="belongs elsewhere"):
        ofusym.read_experiment(folder)


def test_an_old_folder_with_no_run_of_ofu_takes_today_s(tmp_path):
    folder = shutil.copytree(STORED.with_name("format2"), tmp_path / "study")
    shutil.rmtree(folder / "runs/ofu")
    stored = ofusym.read_experiment(folder)
    assert not ofusym.learn(ofusym.parse(stored.model.text), stored.horizon, out=folder).rules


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
