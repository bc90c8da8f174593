"""A saved agent: a NumPy .npz archive of numeric arrays and one JSON header. Nothing in it is pickled.

Each field has a name of its own. A reader ignores those that it does not know, and a field that is added
later has a default, so neither needs another version.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

import ofusym
from ofusym.errors import ModelError, Place
from ofusym.files import PathLike, replacing
from ofusym.language.model import Source
from ofusym.language.upgrade import with_euler_clock

FORMAT, VERSION = "ofusym agent", 3
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, AttributeError


def write(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, "ofusym": ofusym.__version__, **header})
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), dtype=np.uint8), **arrays)


@contextmanager
def reading(path: PathLike) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the header and the arrays. Whatever is missing or malformed in them is blamed on the file."""
    place = Place(str(path))
    try:
        with open(path, "rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] != FORMAT:
            raise ValueError("it holds something else")
        if (version := header["version"]) not in range(1, VERSION + 1):
            message = f"this agent has format version {version}, and this ofusym reads up to {VERSION}"
            raise ModelError(message, place, "upgrade ofusym")
        if version < 2:
            header, arrays = _from_version_1(header, arrays)
        if version < 3 and header["agent"] == "ofu":  # that name stood for another rule
            header["agent"] = "ofu-biased"
        yield header, arrays
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read the agent: {error.strerror or error}", place) from None
    except _DAMAGE as error:
        raise ModelError(f"not a saved agent, or a damaged one ({error})", place) from None


def _from_version_1(
    header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """That version packed scalars into arrays, and its `clock fixed` took one Euler step."""
    (events, is_due), (*starts, last_event) = arrays["estimator.counts"], arrays["estimator.ends"]
    estimator = {
        "events": events,
        "is_due": is_due,
        "first_event": starts[-1],
        "last_event": last_event,
        "episode_starts": starts,
        "predictive_loss": arrays["estimator.predictive_loss"].item(),
        "spent": arrays["estimator.spent"][: len(arrays["estimator.limits"])],
        "records": arrays["estimator.history"],
    }
    named = {f"estimator.{name}": value for name, value in estimator.items()}
    named["replans"], named["radius"] = arrays["progress"]
    model = asdict(with_euler_clock(Source(**header["model"])))
    return header | {"model": model}, arrays | {name: np.asarray(value) for name, value in named.items()}
