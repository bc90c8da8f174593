import csv
import errno
import hashlib
import json
import math
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym import ModelError
from ofusym.agents import Strategy
from ofusym.experiments import verdicts
from ofusym.experiments.storage.fingerprint import fingerprint, format_1_fingerprint
from ofusym.experiments.storage.records import record_of

pytestmark = pytest.mark.usefixtures("no_report")
# Written by ofusym 0.1.0. Never regenerate it: every later release must read it as it is.
FORMAT_1 = Path(__file__).with_name("format1")


@pytest.fixture
def learn(room, tmp_path):
    return partial(ofusym.learn, room, horizon=5, workers=1, out=tmp_path)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stop_at(share):
    def progress(done):
        if done > share:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_experiment_resumes_to_the_same_bytes(grid_room, tmp_path, performed, bits):
    learn = partial(ofusym.learn, grid_room, 1, ["thompson", "greedy"], runs=2, workers=1)
    with pytest.raises(KeyboardInterrupt):
        learn(out=tmp_path / "broken", progress=stop_at(0.6))
    performed.clear()
    resumed = learn(out=tmp_path / "broken")
    assert performed == [("thompson", 1), ("greedy", 1)]
    assert bits(resumed) == bits(learn(out=tmp_path / "whole")) == bits(learn(out=None))
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert bits(ofusym.read_experiment(tmp_path / "broken")) == bits(resumed)


def test_other_runs_and_agents_reuse_the_folder_and_lose_nothing(learn, tmp_path, performed):
    learn(runs=2)
    learn(runs=3)
    assert list(learn(agent="greedy").agents) == ["greedy"]
    assert len(learn().agents.ofu.runs) == 1
    assert performed == [("ofu", 0), ("ofu", 1), ("ofu", 2), ("greedy", 0)]
    assert [(row["agent"], int(row["run"])) for row in rows(tmp_path / "runs.csv")] == performed
    assert "ofu (3 runs)" in str(ofusym.read_experiment(tmp_path))


def test_a_full_disk_keeps_the_runs_that_were_stored(learn, tmp_path, monkeypatch, bits):
    def fsync(_):
        if len(list(tmp_path.glob("runs/ofu/?.json"))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ModelError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        learn(runs=3)
    assert sorted(path.name for path in (tmp_path / "runs/ofu").iterdir()) == ["0.json", "1.json"]
    assert bits(learn(runs=3)) == bits(learn(runs=3, out=None))


def test_another_experiment_is_refused_and_left_alone(learn, room, tmp_path):
    learn()
    before = contents(tmp_path)
    log = {"temp": [17, 17.1, 17.3], "heat": [1, 1, 1]}
    for change in ({"seed": 1}, {"horizon": 6}, {"delta": 0.1}, {"equation": "diffusion"}, {"log": log}):
        with pytest.raises(ModelError, match=f"another experiment: its {next(iter(change))}"):
            learn(**change)
    text = room.source.text
    for other in (ofusym.parse(text.replace("21", "20")), ofusym.parse(text, set={"loss": 0.4})):
        with pytest.raises(ModelError, match="another experiment"):
            ofusym.learn(other, 5, out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["report.html", "results.json", "runs.csv", "runs", "experiment.json"])
def test_unrelated_files_are_never_replaced(learn, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(ModelError, match="another folder"):
        learn()
    assert contents(tmp_path) == {Path(name): b'{"mine": 1}'}


def test_a_bad_path_is_reported_before_any_work(learn, tmp_path, monkeypatch):
    monkeypatch.setattr("ofusym.experiments.experiment.reference_plan", None)
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "inside"):
        with pytest.raises(ModelError, match="cannot use this as a folder"):
            learn(out=path)


def test_a_second_command_is_refused_while_the_first_is_running(learn):
    def intrude(_):
        with pytest.raises(ModelError, match="another command"):
            learn()

    assert learn(progress=intrude).agents.ofu.runs[0].events > 0


def test_a_damaged_or_misplaced_run_is_named(learn, tmp_path):
    learn()
    stored = (tmp_path / "runs/ofu/0.json").read_text()
    for text in (stored, stored[:100], "[]"):
        (tmp_path / "runs/ofu/1.json").write_text(text)
        with pytest.raises(ModelError, match=r"1\.json: error: not a stored run"):
            learn(runs=2)


def test_an_edited_strategy_does_not_inherit_runs(learn, performed):
    def scaled(factor):
        return Strategy("mine", lambda situation: factor * situation.estimate)

    learn(agent=scaled(0.9))
    learn(agent=scaled(0.9))
    assert len(performed) == 1
    with pytest.raises(ModelError, match="another agent named 'mine'"):
        learn(agent=scaled(0.8))


def test_a_fingerprint_follows_code_and_values_but_not_their_place():
    source = """
import functools, threading, numpy as np
BIAS, WEIGHTS, LOCK = {"by": 1.5}, np.array([2.5]), threading.Lock()
@functools.cache
def helper(depth=3):
    return depth and helper(depth - 1) + 4
class Chooser:
    def __init__(self):
        self.scale = 5
    def __call__(self, situation):
        return LOCK and [BIAS["by"] * WEIGHTS * helper() * self.scale + 6 for _ in "x"]
choose = functools.partial(Chooser().__call__)
"""

    def of(text, file="one.py"):
        names = {"__name__": "__main__"}
        exec(compile(text, file, "exec"), names)
        return fingerprint(Strategy("mine", names["choose"]))

    assert of(source) == of(f"# moved\n\n{source}", "other.py")
    edits = [source.replace(old, "7") for old in ("1.5", "2.5", "3", "4", "6")]
    edits.append(source.replace("= 5", "= 7"))
    assert len({of(text) for text in [source, *edits]}) == 7


CLASSES = """
import dataclasses
@dataclasses.dataclass
class Chooser:
    scale: float = 0.5
    def __call__(self, situation):
        class Inner:
            factor: int = 2
        return Inner.factor * self.scale * situation.estimate
choose = Chooser()
"""


def defined_by(text):
    names = {"__name__": "__main__"}
    exec(text, names)
    return Strategy("mine", names["choose"])


@pytest.mark.parametrize("lines", [1, 300])
def test_a_fingerprint_ignores_the_line_that_python_3_13_and_later_keep_for_a_class(lines):
    original = fingerprint(defined_by(CLASSES))
    assert fingerprint(defined_by("\n" * lines + CLASSES)) == original
    for edited in (CLASSES.replace("0.5", "0.6"), CLASSES.replace("= 2", "= 3")):
        assert fingerprint(defined_by(edited)) != original


def test_a_strategy_stored_with_a_fingerprint_of_format_1_resumes(learn, tmp_path, performed):
    agent, manifest = defined_by(CLASSES), tmp_path / "experiment.json"
    learn(agent=agent)
    manifest.write_text(manifest.read_text().replace(fingerprint(agent), format_1_fingerprint(agent)))
    learn(agent=agent, runs=2)
    assert performed == [("mine", 0), ("mine", 1)]


def test_the_files_say_what_was_run(room, room_file, tmp_path, command):
    log = tmp_path / "log.csv"
    log.write_text("clock,T,heat\n0,17,1\n1,17.1,1\n2,17.3,0\n")
    reading = "--from", log, "--time", "clock", "--column", "temp=T"
    options = "--horizon", 5, "--seed", 3, "--set", "loss=0.4", "--out", "out", "--plot", "p.png", "--json"
    printed = json.loads(command("learn", room_file, *reading, *options).stdout)
    stored = json.loads((tmp_path / "out/results.json").read_text())
    assert printed.items() <= stored.items()
    assert (stored["version"], stored["ofusym"], stored["seed"]) == (3, ofusym.__version__, 3)
    assert (stored["model"]["text"], stored["model"]["set"]) == (room.source.text, {"loss": "0.4"})
    assert stored["log"]["sha256"] == hashlib.sha256(log.read_bytes()).hexdigest()
    setting = {row["key"]: row["value"] for row in rows(tmp_path / "out/experiment.csv")}
    assert (setting["model text"], setting["seed"], setting["log transitions"]) == (
        room.source.text,
        "3",
        "2",
    )
    assert (
        float(rows(tmp_path / "out/regret.csv")[-1]["regret"])
        == printed["agents"]["ofu"]["runs"][0]["regret"]
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("minus", ["-", "−"], ids=["plain", "spelt"])
def test_a_log_s_hash_is_that_of_its_exact_numbers(learn, tmp_path, minus):
    temperatures = np.random.default_rng(0).normal(size=50).tolist()
    text = "temp,heat\n" + "".join(f"{temperature!r},1\n" for temperature in temperatures)
    (tmp_path / "log.csv").write_text(text.replace("\n-", f"\n{minus}"), encoding="utf-8")
    read, given = (
        learn(log=log, horizon=0.5, out=None).log
        for log in (tmp_path / "log.csv", {"temp": temperatures, "heat": [1] * 50})
    )
    assert read.transitions_sha256 == given.transitions_sha256


def test_a_missing_model_is_a_usage_error(command):
    done = command("learn")
    assert done.returncode == 2 and "Missing argument" in done.stderr


def test_names_are_neither_formulas_nor_paths(learn, tmp_path):
    names = ["=1+1", "../up", "A", "a", "nul"]
    learn(
        agent=[Strategy(name, lambda situation: situation.estimate) for name in names], out=tmp_path / "out"
    )
    assert [row["agent"] for row in rows(tmp_path / "out/runs.csv")] == ["'=1+1", *names[1:]]
    assert len({path.name.lower() for path in (tmp_path / "out/runs").iterdir()} - {"nul"}) == 5
    assert list(ofusym.read_experiment(tmp_path / "out").agents) == names


def test_format_1_opens_whole():
    result = ofusym.read_experiment(FORMAT_1)
    manifest = json.loads((FORMAT_1 / "experiment.json").read_text())
    for key in (
        "ofusym",
        "model",
        "log",
        "verdicts",
        "truth",
        "gain",
        "horizon",
        "seed",
        "delta",
        "equation",
    ):
        assert record_of(getattr(result, key)) == manifest[key]
    stored = [json.loads(path.read_text()) for path in FORMAT_1.glob("runs/*/*.json")]
    assert len(stored) == sum(len(agent.runs) for agent in result.agents.values()) == 2
    for record in stored:
        del record["experiment"]
        run = result.agents[record.pop("agent")].runs[record["run"]]
        assert record.items() <= record_of(run).items()
    failed = result.agents["Too Bold"].runs[0]
    assert failed.regret == math.inf and np.isnan(failed.curve.regret[-1])
    assert "Too Bold: 1 of 1 runs diverged" in result.warnings[0]


def test_another_release_s_runs_are_shown_but_not_added_to(learn, tmp_path, monkeypatch, bits):
    first, before = learn(), contents(tmp_path)
    monkeypatch.setattr(ofusym, "__version__", "99")
    assert bits(learn()) == bits(first)
    with pytest.raises(ModelError, match="cannot add"):
        learn(runs=2)
    assert contents(tmp_path) == before


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    manifest = shutil.copytree(FORMAT_1, tmp_path / "later") / "experiment.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 4'))
    with pytest.raises(ModelError, match="upgrade ofusym"):
        ofusym.read_experiment(manifest.parent)


def test_verdicts_are_remembered_unless_they_were_cut_short(grid_room, tmp_path, monkeypatch):
    monkeypatch.setenv("OFUSYM_CACHE", str(tmp_path))
    assert "undecided" in verdicts.verdicts_on(ofusym.parse(grid_room.source.text), 1e-9).conclusion
    first = verdicts.verdicts_on(ofusym.parse(grid_room.source.text), 100)
    assert first.conclusion == "the regret theorem applies"
    monkeypatch.setattr("ofusym.proof.check", None)
    assert verdicts.verdicts_on(ofusym.parse(grid_room.source.text), 2) == first


def test_verdicts_belong_to_the_release_that_was_imported(room, tmp_path, monkeypatch):
    monkeypatch.setenv("OFUSYM_CACHE", str(tmp_path))
    for version in ("98", "99"):
        monkeypatch.setattr(ofusym, "__version__", version)
        verdicts.verdicts_on(ofusym.parse(room.source.text), 1e-9)
    assert len(list(tmp_path.glob("compiled/verdicts-*"))) == 2
