"""Random truths, paired differences and sweeps."""

import csv
import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import linalg, stats

import ofusym
from ofusym import ModelError
from ofusym.experiments import experiment
from ofusym.experiments.differences import differences
from ofusym.experiments.results import AgentResult
from ofusym.experiments.study import Study

pytestmark = pytest.mark.usefixtures("no_report")
AGENTS = ["thompson", "greedy"]


@pytest.fixture(scope="module")
def untold(room):
    """The room, with no true values."""
    return ofusym.parse(room.source.text.replace("] = 0.3", "]").replace("] = 6", "]"))


@pytest.fixture
def learn(untold):
    return partial(ofusym.learn, untold, 1, truths="random", workers=1)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_drawn_truth_gives_the_run_that_declaring_it_would(learn, untold, bits):
    drawn = learn(["greedy", "oracle"], runs=2, seed=5)
    run = drawn.agents.greedy.runs[1]
    assert run.truth == drawn.agents.oracle.runs[1].truth != drawn.agents.greedy.runs[0].truth
    declared = ofusym.learn(
        ofusym.parse(untold.source.text, run.truth), 1, "greedy", runs=2, seed=5, workers=1
    )
    assert bits(declared.agents.greedy.runs[1]) == bits(run)
    assert drawn.agents.oracle.expected_regret.worst < 1e-9


def test_truths_are_uniform_and_depend_on_the_seed_and_the_run_alone(untold, monkeypatch):
    monkeypatch.setattr(experiment.Experiment, "_solved", lambda _, theta: theta)

    def drawn(count, **options):
        return np.array([*map(Study(untold, truths="random", **options).experiment.truth, range(count))])

    truths = drawn(500)
    shares = (truths - [0.1, 2]) / [0.9, 8]
    assert min(stats.kstest(column, "uniform").pvalue for column in shares.T) > 0.01
    assert stats.pearsonr(*shares.T).pvalue > 0.01
    assert (drawn(3, horizon=7, runs=3, agent="greedy") == truths[:3]).all()
    assert not np.isin(drawn(3, seed=1), truths).any()


def test_a_truth_is_solved_once_for_all_agents_and_resumes(learn, tmp_path, monkeypatch, performed, bits):
    solved, plan = [], experiment.reference_plan
    monkeypatch.setattr(experiment, "reference_plan", lambda *given: solved.append(given[1]) or plan(*given))
    learn("thompson", out=tmp_path)
    resumed = learn(AGENTS, runs=2, out=tmp_path)
    assert performed == [("thompson", 0), ("greedy", 0), ("thompson", 1), ("greedy", 1)]
    assert solved == [tuple(resumed.agents.greedy.runs[run].truth.values()) for run in (0, 0, 1)]
    assert bits(resumed) == bits(learn(AGENTS, runs=2)) == bits(ofusym.read_experiment(tmp_path))
    assert float(rows(tmp_path / "runs.csv")[1]["power truth"]) == solved[-1][1]
    [row] = rows(tmp_path / "differences.csv")
    assert float(row["regret standard_error"]) == resumed.differences[0].regret.standard_error


def test_a_truth_with_no_optimal_plan_is_left_out_and_named(command, tmp_path):
    """Nothing moves y, so there is no finite cost when |a| >= 1."""
    text = "state y = 0\nparam a in [0.5, 1.5]\nnext(y) = a*y + dW\ncost = y^2"
    (tmp_path / "m.ofu").write_text(text)
    line = "learn", "m.ofu", "--truths", "random", "--runs", 6, "--horizon", 5, "--workers", 1, "--out", "out"
    done = command(*line, "--json")
    result = json.loads(done.stdout)
    kept, left_out = result["agents"]["ofu"]["runs"], result["left_out"]
    assert kept and left_out and len(kept) + len(left_out) == 6
    assert all(run["truth"]["a"] > 1 for run in left_out)
    for run in kept:
        variance = linalg.solve_discrete_lyapunov([[run["truth"]["a"]]], [[1.0]]).item()
        assert run["gain"] == pytest.approx(-variance)
    assert done.returncode == 3 and f"{len(left_out)} of 6 truths have no converged" in done.stderr
    assert command(*line, "--json").stdout == done.stdout


def test_truths_that_make_no_sense_are_refused(learn, untold, room, tmp_path):
    with pytest.raises(ModelError, match="--truths random"):
        learn(truths="declared")
    with pytest.raises(ModelError, match="unknown truths"):
        learn(truths="any")
    with pytest.raises(ModelError, match="'loss' is given a true value"):
        ofusym.learn(ofusym.parse(untold.source.text, {"loss": 0.2}), truths="random")
    ofusym.learn(room, 1, "greedy", truths="random", out=tmp_path)
    with pytest.raises(ModelError, match="--truths is random, not declared"):
        ofusym.learn(room, 1, "greedy", out=tmp_path)


def test_differences_are_those_of_a_paired_t_test_and_a_bootstrap(room):
    run, rng = ofusym.learn(room, 1, "greedy").agents.greedy.runs[0], np.random.default_rng(0)

    def agent(regrets):
        return AgentResult.of(
            [replace(run, run=k, regret=-r, expected_regret=r) for k, r in enumerate(regrets)]
        )

    luck = rng.exponential(size=400)
    a, b = 2 * luck + rng.exponential(size=400), 3 * luck + rng.exponential(size=400)
    [found] = differences({"a": agent([*a, 1e9]), "b": agent(b)})  # a run that only one has is no pair
    gap, ratio = found.expected_regret, found.ratio
    assert (found.runs, found.wins, found.regret.mean) == (400, (a < b).mean(), -gap.mean)
    assert gap.mean / gap.standard_error == pytest.approx(stats.ttest_rel(a, b).statistic)
    again = rng.integers(400, size=(2000, 400))
    assert ratio.mean == pytest.approx(a.mean() / b.mean())
    assert ratio.standard_error == pytest.approx(np.std(a[again].mean(1) / b[again].mean(1)), rel=0.1)
    [found] = differences({"a": agent([1.0, math.inf]), "b": agent([2.0, 2.1])})
    assert (found.expected_regret.mean, found.expected_regret.standard_error) == (math.inf, None)
    assert found.ratio is None


def test_a_sweep_is_an_experiment_at_each_value_and_resumes(room, tmp_path, performed, bits, monkeypatch):
    monkeypatch.setattr("ofusym.experiments.report.rendering.picture", lambda *_: {"svg": ""})
    sweep = partial(ofusym.sweep, room, "eps", horizon=1, agent=AGENTS, runs=2, workers=1, out=tmp_path)
    sweep([0.2])
    result = sweep([0.1, 0.2])
    assert len(performed) == 8
    alone = ofusym.learn(
        ofusym.parse(room.source.text, {"eps": 0.1}, file="room.ofu"), 1, AGENTS, 2, workers=1
    )
    assert bits(result.by_value[0.1]) == bits(alone) != bits(result.by_value[0.2])
    assert sweep([0.2]).values == (0.2,)
    assert bits(ofusym.read_sweep(tmp_path)) == bits(result)
    means = [own.expected_regret.mean for part in result.results for own in part.agents.values()]
    assert [float(row["expected_regret"]) for row in rows(tmp_path / "agents.csv")] == means
    assert "thompson - greedy" in str(result)
    with pytest.raises(ModelError, match="another sweep: its seed is 0, not 1"):
        sweep([0.3], seed=1)
    with pytest.raises(ModelError, match="a sweep over eps"):
        ofusym.sweep(room, "loss", [0.2], out=tmp_path)
    with pytest.raises(ModelError, match="holds a sweep"):
        ofusym.learn(room, out=tmp_path)
    with pytest.raises(ModelError, match="not a sweep"):
        sweep([0.1], out=tmp_path / "values/0.1")


@pytest.mark.parametrize(
    ("given", "says"),
    [("eps=0.1,x", "cannot read"), ("eps=nan", "finite"), ("eps=0.1,0", "positive"), ("los=1", "'loss'")],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(command, room_file, tmp_path, given, says):
    done = command("learn", room_file, "--sweep", given, "--out", "out")
    assert done.returncode == 2 and says in done.stderr
    assert not (tmp_path / "out").exists()
