"""Verdicts against known truths."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from proof.audit import audit

import ofusym
from ofusym.language.loading import from_source

HERE = Path(__file__).parent
CASES = json.loads((HERE / "cases" / "expected.json").read_text(encoding="utf-8"))
MODELS = tomllib.loads((HERE / "models.toml").read_text(encoding="utf-8"))
PATIENT = 600


def parsed(name):
    text = MODELS[name]["model"]
    return ofusym.parse(text if "clock" in text else text + "clock poisson(mean=0.05)")


@pytest.mark.parametrize("name", CASES)
def test_reference_case(name):
    conditions = ofusym.check(ofusym.load(HERE / "cases" / f"{name}.ofu"), timeout=PATIENT).conditions
    for condition, truth in CASES[name].items():
        verdict = conditions[condition]
        assert verdict.status == ("proved" if truth["holds"] else "refuted"), (condition, verdict.reason)
        assert (verdict.witness is None) == truth["holds"]
        if "rate" in truth:
            assert 0.95 * truth["rate"] <= verdict.rate <= truth["rate"] + 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_practical_model(name):
    conditions = ofusym.check(parsed(name), MODELS[name].get("policy"), timeout=PATIENT).conditions
    truths = MODELS[name]["truth"]
    found = (
        "-" if t == "-" else v.status[0].upper() for t, v in zip(truths, conditions.values(), strict=True)
    )
    assert "".join(found) == truths


@pytest.mark.parametrize(
    "name",
    [
        "tanks_in_series",
        "queue_served_fast_enough",
        "periodic_pendulum",
        "double_integrator_under_feedback",
        "max_norm_with_wrong_weights",
        "uncertain_matrices_under_feedback",
        "valley_in_v",
    ],
)
def test_a_line_to_paste_proves_what_it_claims(name):
    model, policy = parsed(name), MODELS[name].get("policy")
    conditions = ofusym.check(model, policy, timeout=PATIENT).conditions
    offered = {condition: verdict.lyapunov for condition, verdict in conditions.items() if verdict.lyapunov}
    assert offered
    kept = [line for line in model.source.text.splitlines() if not line.startswith("lyapunov")]
    for condition, line in offered.items():
        pasted = from_source(replace(model.source, text="\n".join([*kept, line])))
        verdict = ofusym.check(pasted, policy, timeout=PATIENT).conditions[condition]
        assert (verdict.status, verdict.lyapunov) == ("proved", None)


def test_random_models_survive_a_high_precision_audit():
    decided = 0
    for seed in range(5):
        conditions, contradicted = audit("euler", seed, samples=24)
        assert not contradicted, seed
        decided += conditions.contraction.status != "undecided"
    assert decided >= 4


def test_random_equations_survive_an_audit_by_integration():
    decided = 0
    for seed in range(1, 4):
        conditions, contradicted = audit("fixed", seed, samples=8)
        assert not contradicted, seed
        decided += sum(conditions[name].status != "undecided" for name in ("contraction", "drift"))
    assert decided >= 5


@pytest.mark.parametrize("norm", ["abs(x) + abs(y) + abs(x - y)", "x^2 + pi*y^2", "(x^4 + y^4)^0.25"])
def test_a_failing_norm_of_an_unknown_form_is_not_swapped_for_one_that_works(norm):
    text = (
        f"state x = 0\nstate y = 0\nclock euler(0.05)\nd(x) = (9*y - x)*dt\nd(y) = -y*dt\nlyapunov = {norm}"
    )
    verdict = ofusym.check(ofusym.parse(text), timeout=PATIENT).conditions.contraction
    assert not verdict.is_proved
    assert verdict.lyapunov
