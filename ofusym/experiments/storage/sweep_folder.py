"""A sweep's folder: `sweep.json`, and under `values/` an experiment's folder for each value."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ofusym.errors import ModelError, Place
from ofusym.experiments.storage import disk, tables
from ofusym.experiments.storage.disk import ELSEWHERE, MANIFEST, REPORT, RESULTS, SWEEP_MANIFEST
from ofusym.experiments.storage.folder import stored_experiment
from ofusym.experiments.storage.identity import identity, require_same
from ofusym.experiments.storage.records import Record, record_of
from ofusym.experiments.sweeps import Sweep, spelt
from ofusym.files import PathLike
from ofusym.results import as_json

_FORMAT, _VERSION, _VALUES = "ofusym sweep", 1, "values"


def read_sweep(path: PathLike) -> Sweep:
    """Every finished run in a folder that `sweep` wrote, by increasing value."""
    if not (found := _stored(Path(path))).results:
        raise ModelError("no run has finished yet", Place(str(path)))
    return found


class SweepFolder:
    """`asked` is that of any one value."""

    def __init__(self, root: Path, name: str, asked: Record) -> None:
        self._root, self._name, self._shared = root, name, identity(record_of(asked))
        self._shared["--set"].pop(name)
        # Each value reads a log with its own eps, and its folder checks the numbers that it read.
        self._shared |= {what: bool(self._shared.get(what)) for what in ("log", "log of inputs")}
        self._shared |= {f"{key} file": asked[key].sha256 for key in ("log", "inputs") if asked[key]}

    @contextmanager
    def claimed(self, values: Sequence[float]) -> Iterator[None]:
        self._inspect()  # first without the lock, so as to leave nothing in a folder that is refused
        with disk.locked(self._root):
            manifest = {"format": _FORMAT, "version": _VERSION, "name": self._name, **self._inspect()}
            manifest |= {"values": sorted({*manifest.get("values", ()), *values}), "shared": self._shared}
            disk.write_json(self._root / SWEEP_MANIFEST, manifest, indent=2)
            yield

    def _inspect(self) -> Record:
        place = Place(str(self._root))
        if os.path.lexists(self._root / MANIFEST):
            raise ModelError("this folder holds one experiment, not a sweep", place, ELSEWHERE)
        if not disk.holds(
            self._root, SWEEP_MANIFEST, "sweep", (_VALUES, RESULTS, REPORT, *tables.OF_A_SWEEP)
        ):
            return {}
        manifest = _manifest(self._root)
        if manifest["name"] != self._name:
            raise ModelError(f"this folder holds a sweep over {manifest['name']}", place, ELSEWHERE)
        require_same(manifest["shared"], self._shared, "sweep", place)
        return manifest

    def home(self, value: float) -> Path:
        return _home(self._root, value)

    def publish(self) -> None:
        """From all the values in the folder, so that asking for fewer loses nothing."""
        from ofusym.experiments.report.rendering import picture, render

        everything = _stored(self._root)
        disk.write_json(
            self._root / RESULTS, {"format": _FORMAT, "version": _VERSION, **as_json(everything)}, 2
        )
        tables.write_all(self._root, tables.OF_A_SWEEP, everything)
        links = {spelt(value): f"{_VALUES}/{spelt(value)}/{REPORT}" for value in everything.values}
        if everything.has_runs:
            page = render("sweep.html", everything, chart=picture(everything.draw), links=links)
            disk.write_text(self._root / REPORT, page)


def _home(root: Path, value: float) -> Path:
    return root / _VALUES / spelt(value)


def _manifest(root: Path) -> dict[str, Any]:
    path = root / SWEEP_MANIFEST
    with disk.reading(path, "an ofusym sweep", ELSEWHERE) as record:
        disk.require_format(record, _FORMAT, _VERSION, path)
        values = [float(value) for value in record["values"]]
        return {**record, "name": str(record["name"]), "values": values, "shared": dict(record["shared"])}


def _stored(root: Path) -> Sweep:
    manifest = _manifest(root)
    begun = (value for value in manifest["values"] if os.path.lexists(_home(root, value) / MANIFEST))
    found = {value: stored_experiment(_home(root, value)) for value in begun}
    return Sweep.of(manifest["name"], {value: own for value, own in found.items() if own})
