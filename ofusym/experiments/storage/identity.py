"""What makes one experiment differ from another, and how that is kept when its format is upgraded."""

import hashlib
import json
from typing import Any

from ofusym.errors import ModelError, Place
from ofusym.experiments.storage.disk import ELSEWHERE
from ofusym.experiments.storage.records import Record
from ofusym.language.model import Source
from ofusym.language.upgrade import with_euler_clock

_SHOWN = "--set", "horizon", "seed", "delta", "equation", "--truths"  # the others are texts and hashes
_DEFAULTS = {"--truths": "declared"}  # left out of an identity, which so stays that of earlier formats
# Up to format 2, these names stood for the rules that now have other names.
_FORMER_RULES = {"ofu": "ofu-biased"}


def identity(manifest: Record) -> dict[str, Any]:
    inputs = manifest.get("inputs")
    return {
        **({"log of inputs": inputs["transitions_sha256"]} if inputs else {}),
        "model text": manifest["model"]["text"],
        "--set": manifest["model"]["set"],
        "log": manifest["log"] and manifest["log"]["transitions_sha256"],
        **{key: manifest[key] for key in ("horizon", "seed", "delta", "equation")},
        **({"--truths": "random"} if manifest.get("truths") == "random" else {}),
    }


def require_same(held: Record, asked: Record, kind: str, place: Place) -> None:
    for what in {**held, **asked}:
        stored, wanted = (own.get(what, _DEFAULTS.get(what)) for own in (held, asked))
        if stored != wanted:
            detail = f"is {stored}, not {wanted}" if what in _SHOWN else "differs"
            raise ModelError(f"this folder holds another {kind}: its {what} {detail}", place, ELSEWHERE)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stamp(manifest: Record) -> str:
    """What a run's record carries. It differs between formats, where a text or a name had other meanings."""
    return digest({**identity(manifest), "version": 3, "rules": manifest.get("rules", {})})


def stamps(manifest: Record) -> list[str]:
    """With those of the runs that were stored before an upgrade, which so need no rewriting."""
    earlier = (manifest.get(key) for key in ("format1", "format2"))
    return [stamp(manifest), *(own["experiment"] for own in earlier if own)]


def with_euler_text(text: str) -> str:
    return with_euler_clock(Source(text, "")).text


def from_format_1(manifest: Record) -> Record:
    return {
        **manifest,
        "version": 2,
        "model": {**manifest["model"], "text": with_euler_text(manifest["model"]["text"])},
        "format1": {"ofusym": manifest["ofusym"], "experiment": digest(identity(manifest))},
    }


def from_format_2(manifest: Record, with_runs: list[str]) -> Record:
    """A built-in agent that has stored runs keeps both its name and its rule."""
    built_in = [name for name in with_runs if manifest["agents"][name] is None]
    return {
        **manifest,
        "version": 3,
        "rules": {name: _FORMER_RULES[name] for name in built_in if name in _FORMER_RULES},
        "format2": {"experiment": digest({**identity(manifest), "version": 2})},
    }
