"""Audits the verdicts on random models, with code that the prover does not share. From `tests`:

python -m proof.audit euler 1000
python -m proof.audit fixed 400
python -m proof.audit events 300
"""

import sys
from collections import Counter

import numpy as np
from proof.euler_audit import EulerAudit
from proof.flow_audit import FlowAudit
from proof.jump_audit import contradictions, generate_jumps
from proof.random_models import generate, generate_fixed

import ofusym

KINDS = {"euler": (generate, EulerAudit), "fixed": (generate_fixed, FlowAudit)}


def audit(clock, seed, samples):
    """The verdicts for one random model, and the names of those that the audit contradicts."""
    generator, auditor = KINDS[clock]
    case = generator(seed)
    policy = case.policy and f"u = {case.policy}"
    verdicts = ofusym.check(ofusym.parse(case.text()), policy, timeout=60).conditions
    tests = auditor(case, samples)
    decided = [name for name in tests.conditions(verdicts) if verdicts[name].status != "undecided"]
    with np.errstate(all="ignore"):
        return verdicts, [name for name in decided if not getattr(tests, name)(verdicts[name])]


def audit_jumps(seed):
    case = generate_jumps(seed)
    verdicts = ofusym.check(ofusym.parse(case.source), case.policy, timeout=60).conditions
    return verdicts, contradictions(case, verdicts)


def main(clock, count, first=0):
    tally = Counter()
    for seed in range(int(first), int(first) + int(count)):
        if clock == "events":
            (verdicts, contradicted), kind = audit_jumps(seed), generate_jumps(seed).kind
        else:
            verdicts, contradicted = audit(clock, seed, samples=200 if clock == "euler" else 32)
            case = KINDS[clock][0](seed)
            kind = "policy" if case.policy else "next" if case.jumping else "plain"
        tally.update((name, kind, verdict.status) for name, verdict in verdicts.items())
        for name in contradicted:
            tally[name, kind, "contradicted"] += 1
            print(f"seed {seed}: {name} {verdicts[name]}", flush=True)
    for (name, kind, status), number in sorted(tally.items()):
        print(f"{name:<20}{kind:<8}{status:<14}{number}")


if __name__ == "__main__":
    main(*sys.argv[1:])
