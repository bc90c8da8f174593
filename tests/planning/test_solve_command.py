import csv
import json
from pathlib import Path

import numpy as np
import pytest

import ofusym

MODELS = Path(__file__).parent / "models"
RIDGE = MODELS / "jump_tanh.ofu"


def test_json_table_and_picture(command, tmp_path):
    done = command(
        "solve", RIDGE, "--json", "--range", "x=-2.5:2.5", "--out", "policy.csv", "--plot", "plan.png"
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["converged"], result["method"]) == (0, True, "grid")
    assert result["bounds"][0] < 0.82467 < result["bounds"][1]
    assert result["box"] == {"x": [-2.5, 2.5]}
    assert result["gain"] == pytest.approx(0.82467, abs=1e-4)
    table = np.genfromtxt(tmp_path / "policy.csv", delimiter=",", names=True)
    assert table.dtype.names == ("x", "u", "bias", "density")
    assert np.trapezoid(table["density"], table["x"]) == pytest.approx(1, abs=1e-3)
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_no_finite_gain_exits_with_3_and_writes_nothing(command, tmp_path):
    (tmp_path / "m.ofu").write_text("state x = 0\naction u\nnext(x) = 2*x + dW\ncost = x^2 + u^2\n")
    (tmp_path / "policy.csv").write_text("earlier")
    done = command("solve", "m.ofu", "--json", "--out", "policy.csv", "--plot", "plan.png")
    result = json.loads(done.stdout)
    assert (done.returncode, result["converged"], result["gain"]) == (3, False, None)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.ofu", "policy.csv"]
    assert (tmp_path / "policy.csv").read_text() == "earlier"


def test_a_malformed_range_exits_with_2(command):
    done = command("solve", RIDGE, "--range", "x=3")
    assert done.returncode == 2
    assert "x=-3:3" in done.stderr


@pytest.mark.parametrize(("options", "message"), [
    ({"equation": "levy"}, "jump, diffusion"),
    ({"method": "riccati"}, "does not apply"),
    ({"tol": 0}, "between 0 and 1"),
    ({"tol": float("nan")}, "between 0 and 1"),
    ({"ranges": {"X": (0, 1)}}, "did you mean 'x'"),
    ({"ranges": {"x": (1, 0)}}, "the lower first"),
    ({"plot": "plan.doc"}, "picture format"),
    ({"out": "no/such/folder.csv"}, "cannot write"),
])  # fmt: skip
def test_bad_options(options, message):
    with pytest.raises(ofusym.ModelError, match=message):
        ofusym.solve(ofusym.load(RIDGE), **options)


@pytest.mark.parametrize("state", [[1, 2], [np.nan], "x", [[[1.0]]]])
def test_bad_states(state):
    with pytest.raises(ofusym.ModelError):
        ofusym.solve(ofusym.load(MODELS / "lq1_eps1.ofu")).policy(state)


def test_two_states_are_drawn_and_many_written_as_a_feedback_matrix(tmp_path):
    ofusym.solve(ofusym.load(MODELS / "lq2_velocity.ofu"), plot=tmp_path / "plan.svg")
    assert "stationary density" in (tmp_path / "plan.svg").read_text()
    text = "state x[5] = 0\naction u[5]\nclock euler(0.01)\nd(x) = u*dt + dW\ncost = sum((x - 2)^2) + u @ u"
    ofusym.solve(ofusym.parse(text), "diffusion", out=tmp_path / "policy.csv")
    _, *rows = csv.reader((tmp_path / "policy.csv").read_text().splitlines())
    assert np.array([row[1:] for row in rows], dtype=float) == pytest.approx(
        np.column_stack([[2] * 5, -np.eye(5)])
    )
