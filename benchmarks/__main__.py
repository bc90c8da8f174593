"""python -m benchmarks [TOPIC ...]: time ofusym beside its peers. Run it on a quiet machine."""

import argparse
from importlib import import_module

from threadpoolctl import threadpool_limits

TOPICS = (
    "simulation",
    "following",
    "planning",
    "chains",
    "ridges",
    "proof",
    "fitting",
    "filtering",
    "coverage",
    "events",
    "counting",
    "learning",
    "commands",
    "features",
    "scaling",
    "regret",
    "cold",
    "truths",
    "endurance",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)} (default: all)")
for topic in parser.parse_args().topics or TOPICS:
    if topic not in TOPICS:
        parser.error(f"unknown topic {topic!r}")
    print(f"\n{topic}", flush=True)
    module = import_module(f"benchmarks.{topic}")
    # Idle BLAS threads spin, which would count against whoever calls BLAS most.
    with threadpool_limits(1):
        for row in module.measure():
            print(f"  {row}", flush=True)
