"""The folder itself. `experiment.json` and `runs/` are the record; every other file is made from them."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import ofusym
from ofusym.agents.strategy import Strategy
from ofusym.errors import ModelError, Place
from ofusym.experiments.learning import Learning
from ofusym.experiments.results import Outcome, Task
from ofusym.experiments.storage import disk, tables
from ofusym.experiments.storage.disk import ELSEWHERE, MANIFEST, REPORT, RESULTS, SWEEP_MANIFEST
from ofusym.experiments.storage.fingerprint import fingerprint, format_1_fingerprint
from ofusym.experiments.storage.identity import (
    digest,
    from_format_1,
    from_format_2,
    identity,
    require_same,
    stamp,
    stamps,
    with_euler_text,
)
from ofusym.experiments.storage.records import FORMAT, VERSION, Record, outcome_from, record_of, setting_from
from ofusym.files import PathLike
from ofusym.results import ByName, as_json

_RUNS = "runs"


def read_experiment(path: PathLike) -> Learning:
    """Every finished run in a folder that `learn` wrote, in this release or an earlier one."""
    _require_no_sweep(Path(path), "open it with ofusym.read_sweep")
    if (found := stored_experiment(Path(path))) is None:
        raise ModelError("no run has finished yet", Place(str(path)))
    return found


def stored_experiment(root: Path) -> Learning | None:
    manifest = _manifest(root)
    runs = _stored_runs(root, manifest)
    return setting_from(manifest).with_runs(runs) if runs else None


def _require_no_sweep(root: Path, cure: str) -> None:
    if os.path.lexists(root / SWEEP_MANIFEST):
        raise ModelError("this folder holds a sweep", Place(str(root)), cure)


class Folder:
    """`asked` has the keys of the manifest that make one experiment differ from another."""

    def __init__(self, root: Path, asked: Record, agents: Mapping[str, str | Strategy]) -> None:
        self._root, self._identity = root, identity(record_of(asked))
        self._agents = {name: fingerprint(agent) for name, agent in agents.items()}
        self._format_1_agents = {name: format_1_fingerprint(agent) for name, agent in agents.items()}
        self._manifest: Record = {}
        self.runs: dict[Task, Outcome] = {}

    @contextmanager
    def claimed(self) -> Iterator["Folder"]:
        self._inspect()  # first without the lock, so as to leave nothing in a folder that is refused
        with disk.locked(self._root):
            self._inspect()
            self.runs = _stored_runs(self._root, self._manifest) if self._manifest else {}
            yield self

    def _inspect(self) -> None:
        _require_no_sweep(self._root, ELSEWHERE)
        if not disk.holds(
            self._root, MANIFEST, "experiment", (_RUNS, RESULTS, REPORT, *tables.OF_AN_EXPERIMENT)
        ):
            return
        self._manifest, place = _manifest(self._root), Place(str(self._root))
        stored, asked = self._manifest["model"]["text"], self._identity["model text"]
        if self._format_1 and asked != stored == with_euler_text(asked):
            message = "these runs were made when `clock fixed` meant what `clock euler` means now"
            cure = f"to resume, change `fixed` to `euler` in the model; otherwise {ELSEWHERE}"
            raise ModelError(message, place, cure)
        require_same(identity(self._manifest), self._identity, "experiment", place)

    @property
    def rules(self) -> Mapping[str, str]:
        """The built-in agent that made a name's stored runs, where the name now means another."""
        return self._manifest.get("rules", {})

    def require_room_for(self, tasks: list[Task]) -> None:
        """New runs may join stored ones only if the same code made both."""
        place, version = Place(str(self._root)), self._manifest.get("ofusym")
        for name in {task.agent for task in self.runs} & set(self._agents):
            if self._manifest["agents"][name] not in (self._agents[name], self._format_1_agents[name]):
                message = f"this folder holds runs of another agent named {name!r}: its code or values differ"
                raise ModelError(message, place, f"rename the strategy, or {ELSEWHERE}")
        if tasks and self.is_from_another_release and not self._has_only_format_1:
            message = f"ofusym {version} made these runs, so ofusym {ofusym.__version__} cannot add to them"
            raise ModelError(message, place, f"{ELSEWHERE}; ofusym.read_experiment still opens this one")

    @property
    def is_from_another_release(self) -> bool:
        return bool(self.runs) and self._manifest["ofusym"] != ofusym.__version__

    @property
    def _format_1(self) -> Record | None:
        """The release and the stamp of the runs that were stored before the folder was upgraded."""
        return self._manifest.get("format1")

    @property
    def _has_only_format_1(self) -> bool:
        return self._format_1 is not None and self._format_1["ofusym"] == self._manifest["ofusym"]

    def begin(self, setting: Learning) -> Learning:
        """Returns the setting as it is stored."""
        if self.runs and self._format_1 and (first := self._format_1["ofusym"]) != setting.ofusym:
            warning = f"ofusym {first} made the first runs here, and its plans may differ slightly"
            setting = replace(setting, warnings=(*setting.warnings, warning))
        setting = replace(setting, rules=ByName(self.rules))
        agents = {**self._manifest.get("agents", {}), **self._agents}
        header = {"format": FORMAT, "version": VERSION}
        self._manifest = {**header, **self._manifest, **record_of(setting), "agents": agents}
        disk.write_json(self._root / MANIFEST, self._manifest, indent=2)
        for name in self._agents:
            home = _home(self._root, name)
            try:
                home.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=home).close()  # shows, before any run, that one can be stored
            except OSError as error:
                raise ModelError(f"cannot write here: {error.strerror}", Place(str(home))) from None
        return setting

    def store(self, task: Task, outcome: Outcome) -> None:
        record = {"experiment": stamp(self._manifest), "agent": task.agent, **record_of(outcome)}
        disk.write_json(_home(self._root, task.agent) / f"{task.run}.json", record)
        self.runs[task] = outcome

    def setting(self) -> Learning:
        return setting_from(self._manifest)

    def everything(self) -> Learning:
        order = {name: position for position, name in enumerate(self._manifest["agents"])}
        tasks = sorted(self.runs, key=lambda task: order[task.agent])
        return self.setting().with_runs({task: self.runs[task] for task in tasks})

    def write_summaries(self, result: Learning) -> None:
        header = {
            key: self._manifest[key] for key in ("format", "version", "ofusym", "model", "log", "verdicts")
        }
        disk.write_json(self._root / RESULTS, {**header, **as_json(result)}, indent=2)
        tables.write_all(self._root, tables.OF_AN_EXPERIMENT, result)

    def write_report(self, page: str) -> None:
        disk.write_text(self._root / REPORT, page)


def _home(root: Path, agent: str) -> Path:
    """A name is used as it is only if every file system keeps it apart from all others."""
    is_plain = re.fullmatch(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,39}", agent)
    return root / _RUNS / (agent if is_plain else f"_{digest(agent)}")


def _manifest(root: Path) -> Record:
    path = root / MANIFEST
    with disk.reading(path, "an ofusym experiment", ELSEWHERE) as record:
        disk.require_format(record, FORMAT, VERSION, path)
        if record["version"] == 1:
            record = from_format_1(record)
        if record["version"] == 2:
            record = from_format_2(record, [name for name in record["agents"] if _files(root, name)])
        setting_from(record)
        stamps(record)
        return {**record, "agents": dict(record["agents"])}


def _files(root: Path, agent: str) -> dict[int, Path]:
    paths = _home(root, agent).glob("*.json")
    return {int(path.stem): path for path in paths if re.fullmatch(r"0|[1-9][0-9]*", path.stem)}


def _stored_runs(root: Path, manifest: Record) -> dict[Task, Outcome]:
    runs, setting, known = {}, setting_from(manifest), stamps(manifest)
    for agent in manifest["agents"]:
        for run, path in _files(root, agent).items():
            with disk.reading(path, "a stored run", "move it away, and learn will run it again") as record:
                if record["experiment"] not in known or (record["agent"], record["run"]) != (agent, run):
                    raise ValueError("it belongs elsewhere")
                runs[Task(agent, run)] = outcome_from(record, setting)
    return runs
