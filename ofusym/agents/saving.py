"""A saved agent: a NumPy .npz archive of numeric arrays and one JSON header. Nothing in it is pickled."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

import ofusym
from ofusym.errors import ModelError, Place
from ofusym.files import PathLike, replacing

FORMAT, VERSION = "ofusym agent", 1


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
        if header["version"] != VERSION:
            message = f"this agent has format version {header['version']}, and this ofusym reads {VERSION}"
            raise ModelError(message, place, "upgrade ofusym")
        yield header, arrays
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read the agent: {error.strerror or error}", place) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise ModelError(f"not a saved agent, or a damaged one ({error})", place) from None
