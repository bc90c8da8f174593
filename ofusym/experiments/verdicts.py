"""What `check` says of a model, remembered on disk: a proof can take longer than a small experiment."""

import hashlib
import json
import math
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import ofusym
from ofusym.errors import ModelError
from ofusym.experiments.results import Verdicts
from ofusym.experiments.storage.records import from_record
from ofusym.files import replacing
from ofusym.language import Model
from ofusym.results import as_json
from ofusym.runtime.cache import folder


@lru_cache(maxsize=16)
def verdicts_on(model: Model, seconds: float) -> Verdicts:
    source = model.source
    # The files may have been upgraded since their import, but the version in memory has not.
    prover = ofusym.__version__, _prover_hash()
    key = json.dumps([prover, source.text, dict(source.overrides), source.policy], sort_keys=True)
    path = (home := folder()) and home / f"verdicts-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        if path and (stored := json.loads(path.read_bytes()))["effort"] >= seconds / 2:
            return from_record(Verdicts, stored)
    verdicts, effort = _proved(model, seconds)
    if path:
        with suppress(ModelError), replacing(path, durable=False) as temporary:
            temporary.write_text(json.dumps({**as_json(verdicts), "effort": effort}))
    return verdicts


def _proved(model: Model, seconds: float) -> tuple[Verdicts, float]:
    """With the processor time that it had if it was cut short, so that a later call may try harder."""
    from ofusym.proof import check
    from ofusym.proof.budget import OutOfTime

    start = time.thread_time()
    found = check(model, timeout=seconds)
    verdicts = from_record(Verdicts, {**as_json(found), "notes": found.notes()})
    was_cut_short = any(str(OutOfTime()) in verdict.reason for verdict in found.conditions.values())
    return verdicts, time.thread_time() - start if was_cut_short else math.inf


@cache
def _prover_hash() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for stage in ("language", "proof") for path in (package / stage).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
