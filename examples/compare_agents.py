"""Compare agents on common noise. Run it again after an interruption, and it resumes.

It writes the folder `comparison`, with report.html in it, and the picture `result.png`.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import ofusym

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=32)
parser.add_argument("--horizon", type=float, default=10_000, help="in hours")
arguments = parser.parse_args()

result = ofusym.learn(
    ofusym.load(Path(__file__).parents[1] / "models" / "room.ofu"),
    agent=["ofu", "ofu-full", "ofu-paper"],
    runs=arguments.runs,
    horizon=arguments.horizon,
    out="comparison",
)
print(result)

figure = Figure(figsize=(9, 6), layout="constrained")
result.draw(figure)
figure.savefig("result.png", dpi=130)
