"""python -m benchmarks [TOPIC ...]: time ofusym beside its peers. Run it on a quiet machine."""

import argparse
from importlib import import_module

TOPICS = ("simulation", "planning", "proof", "fitting", "learning", "commands", "scaling", "regret", "truths")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)} (default: all)")
for topic in parser.parse_args().topics or TOPICS:
    if topic not in TOPICS:
        parser.error(f"unknown topic {topic!r}")
    print(f"\n{topic}", flush=True)
    for row in import_module(f"benchmarks.{topic}").measure():
        print(f"  {row}", flush=True)
