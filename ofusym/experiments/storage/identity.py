"""What makes one experiment differ from another, and how that is kept when its format is upgraded."""

import hashlib
import json
from typing import Any

from ofusym.experiments.storage.records import Record
from ofusym.language.model import Source
from ofusym.language.upgrade import with_euler_clock


def identity(manifest: Record) -> dict[str, Any]:
    inputs = manifest.get("inputs")
    return {
        **({"log of inputs": inputs["transitions_sha256"]} if inputs else {}),
        "model text": manifest["model"]["text"],
        "--set": manifest["model"]["set"],
        "log": manifest["log"] and manifest["log"]["transitions_sha256"],
        **{key: manifest[key] for key in ("horizon", "seed", "delta", "equation")},
    }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stamp(manifest: Record) -> str:
    """What a run's record carries. It differs from format 1's, where the same text had another meaning."""
    return digest({**identity(manifest), "version": 2})


def with_euler_text(text: str) -> str:
    return with_euler_clock(Source(text, "")).text


def from_format_1(manifest: Record) -> Record:
    """The manifest as format 2. It keeps the stamp of the stored runs, which so need no rewriting."""
    return {
        **manifest,
        "version": 2,
        "model": {**manifest["model"], "text": with_euler_text(manifest["model"]["text"])},
        "format1": {"ofusym": manifest["ofusym"], "experiment": digest(identity(manifest))},
    }
