"""Each feature as a user meets it, on small and large inputs that nothing was tuned to.

The cases run in order, each in a new process, from one cache that starts empty. The first figure is the
whole process, compiling included. The second is the same call again in that process, as in a notebook.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import python
from benchmarks.timing import Row

MODELS = Path(__file__).with_name("models") / "features"
_CHILD = """
import shlex, sys, time
sys.path.append({root!r})
from ofusym.cli import app
from benchmarks import features

def call():
    name, *arguments = shlex.split({line!r})
    if name not in app.COMMANDS:
        return getattr(features, name)(*arguments)
    sys.argv = ["ofusym", name, *arguments]
    try:
        app.main()
    except SystemExit as ending:
        assert not ending.code, ending.code

call()
first = time.process_time()
call()
open("seconds", "w").write(f"{{first}} {{time.process_time() - first}}")
"""
CASES = {
    "fixed clock, one state: solve": "solve kiln.ofu",
    "simulate, 1e3 steps to a log": "simulate kiln.ofu --policy random --horizon 100 --out small.csv",
    "simulate, 1e6 steps to a log": "simulate kiln.ofu --policy random --horizon 1e5 --out large.csv",
    "simulate, 64 runs of 1e5 steps": "simulate kiln.ofu --runs 64",
    "fit, 1e3 rows": "fit kiln.ofu small.csv",
    "fit, 1e6 rows": "fit kiln.ofu large.csv",
    "write a logger's file": "as_a_logger large.csv dated.csv",
    "fit, 1e5 rows with dates, units and false readings": "fit kiln.ofu dated.csv --time-unit min",
    "check under a held policy": "check kiln.ofu --policy 'fuel = 2 - temp' --require drift",
    "learn, 1e5 steps": "learn kiln.ofu",
    "Agent, 2e4 steps with false readings and a change": "drive kiln.ofu 20000",
    "Agent with a deadline, 2e4 steps": "drive kiln.ofu 20000 0.05",
    "export as C": "export kiln.ofu --out kiln.c",
    "fixed clock, two states: solve": "solve lake.ofu",
    "learn, 2e3 steps": "learn lake.ofu --horizon 400",
    "export as a table": "export lake.ofu --out lake.csv",
    "fixed clock, 12 states: simulate 1e5 steps": "simulate rod.ofu --policy random",
    "whole numbers, 21 values: solve": "solve spares.ofu",
    "whole numbers, 2,001 values: solve": "solve spares.ofu --set most=2000",
    "limits on three actions: solve": "solve blend.ofu",
    "limits: learn, 1e4 steps": "learn blend.ofu --horizon 1000",
    "linear-quadratic, 3 states: solve": "solve convoy.ofu",
    "linear-quadratic, 40 states: solve": "solve convoy.ofu --set n=40",
    "a set point as an input: export": "export oven.ofu --out oven.c",
    "hidden, linear: simulate, 1e3 steps": "simulate motor.ofu --policy random --horizon 50 --out few.csv",
    "simulate, 1e5 steps": "simulate motor.ofu --policy random --out many.csv",
    "fit, 1e3 rows, validated and smoothed": "fit motor.ofu few.csv --validate few.csv --out smooth.csv",
    "fit, 1e5 rows": "fit motor.ofu many.csv",
    "fit by simulation, 1e3 rows": "fit motor.ofu few.csv --criterion simulation",
    "solve by predictive control": "solve motor.ofu",
    "learn, 1e4 steps, inputs replayed": "learn motor.ofu --horizon 500 --inputs many.csv",
    "export with its filter": "export motor.ofu --out motor.c",
    "hidden, non-linear: simulate, 2e3 steps": "simulate probe.ofu --policy random --horizon 200 --out p.csv",
    "fit, 2e3 rows": "fit probe.ofu p.csv",
    "learn through the filter, 2e3 steps": "learn probe.ofu --horizon 200",
}


def as_a_logger(source: str, target: str) -> None:
    import pandas as pd

    log = pd.read_csv(source, nrows=100_000)
    stamps = pd.Timestamp("2024-03-21") + pd.to_timedelta((60 * log.time).round(), "s")
    log.loc[500::1000, "temp"] = -999
    columns = {"Date": stamps.dt.strftime("%d/%m/%Y"), "Time": stamps.dt.strftime("%H:%M:%S")}
    columns |= {"temp (kK)": log.temp, "fuel": log.fuel}
    pd.DataFrame(columns).to_csv(target, sep=";", decimal=",", index=False, encoding="utf-16")


def drive(path: str, steps: str, deadline: str | None = None) -> None:
    import ofusym

    model = ofusym.load(path)
    agent = ofusym.Agent(model, deadline=deadline and float(deadline))
    for plant in (ofusym.make_env(model), ofusym.make_env(ofusym.load(path, set={"glow": 0.5}))):
        state, _ = plant.reset(seed=0)
        for step in range(int(steps) // 2):
            moved = plant.step(action := agent.act(state))[0]
            agent.observe(state, action, moved - 999 * (step % 1000 == 999))
            state = moved


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in MODELS.glob("*.ofu"):
            (folder / model.name).write_text(model.read_text())
        for label, line in CASES.items():
            python(folder, "-c", _CHILD.format(root=str(Path(__file__).parents[1]), line=line))
            first, again = map(float, (folder / "seconds").read_text().split())
            yield Row(label, first, "s", f"again: {again:.2f} s")
