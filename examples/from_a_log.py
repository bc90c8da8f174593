"""Fit a model to a log, then start an agent from that log, so that it has little left to explore."""

import tempfile
from pathlib import Path

import ofusym

model = ofusym.load(Path(__file__).parents[1] / "models" / "room.ofu")

with tempfile.TemporaryDirectory() as folder:
    # Two days under an old on-off thermostat stand in for your own CSV file, with columns temp and heat.
    log = Path(folder) / "log.csv"
    ofusym.simulate(model, policy="heat = where(temp < 20, 1, 0)", horizon=48, out=log)

    print(ofusym.fit(model, log), end="\n\n")
    agent = ofusym.Agent(model, log=log)

for temp in (19.0, 21.0, 22.0):
    print(f"heat at {temp:g} degrees: {agent.act([temp])[0]:.2f}")
