import json
from pathlib import Path

import pytest

import ofusym
from ofusym.experiments import job
from ofusym.experiments.storage.records import record_of

ROOM = Path(__file__).with_name("room.ofu")


@pytest.fixture(scope="session")
def room_file():
    return ROOM


@pytest.fixture(scope="session")
def room():
    return ofusym.load(ROOM)


@pytest.fixture(scope="session")
def grid_room():
    """For what depends on the planner: its warm starts must not tie one run to another."""
    return ofusym.load(Path(__file__).parents[2] / "models" / "room.ofu")


@pytest.fixture(scope="session")
def bits():
    """Every number of a result, curves and trajectories included, in a form that compares exactly."""
    return lambda result: json.dumps(record_of(result))


@pytest.fixture
def frugal_experiments():
    """Here the defaults stand: results are compared whole, and a proof that is cut short can differ."""


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than these small experiments."""
    monkeypatch.setattr("ofusym.experiments.page.report", lambda *_: "")


@pytest.fixture
def performed(monkeypatch):
    tasks, run_trial = [], job.run_trial
    monkeypatch.setattr(job, "run_trial", lambda *given: tasks.append(given[2:4]) or run_trial(*given))
    return tasks
