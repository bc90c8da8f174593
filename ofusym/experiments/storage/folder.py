"""The folder itself. `experiment.json` and `runs/` are the record; every other file is made from them."""

import json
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
from ofusym.experiments.job import Task
from ofusym.experiments.learning import Learning
from ofusym.experiments.results import Trial
from ofusym.experiments.storage import tables
from ofusym.experiments.storage.fingerprint import fingerprint, format_1_fingerprint
from ofusym.experiments.storage.identity import digest, from_format_1, identity, stamp, with_euler_text
from ofusym.experiments.storage.records import FORMAT, VERSION, Record, record_of, setting_from, trial_from
from ofusym.files import PathLike, replacing
from ofusym.results import as_json

_MANIFEST, _RUNS, _RESULTS, _REPORT, _LOCK = (
    "experiment.json",
    "runs",
    "results.json",
    "report.html",
    ".ofusym.lock",
)
_ELSEWHERE = "give --out another folder"


def read_experiment(path: PathLike) -> Learning:
    """Every finished run in a folder that `learn` wrote, in this release or an earlier one."""
    root = Path(path)
    manifest = _manifest(root)
    runs = _stored_runs(root, manifest)
    if not runs:
        raise ModelError("no run has finished yet", Place(str(root)))
    return setting_from(manifest).with_runs(runs)


class Folder:
    """`asked` has the keys of the manifest that make one experiment differ from another."""

    def __init__(self, root: Path, asked: Record, agents: Mapping[str, str | Strategy]) -> None:
        self._root, self._identity = root, identity(record_of(asked))
        self._agents = {name: fingerprint(agent) for name, agent in agents.items()}
        self._format_1_agents = {name: format_1_fingerprint(agent) for name, agent in agents.items()}
        self._manifest: Record = {}
        self.runs: dict[Task, Trial] = {}

    @contextmanager
    def claimed(self) -> Iterator["Folder"]:
        from filelock import FileLock, Timeout

        place, lock = Place(str(self._root)), FileLock(self._root / _LOCK)
        self._inspect()  # first without the lock, so as to leave nothing in a folder that is refused
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            cure = f"wait for it to end, or {_ELSEWHERE}"
            raise ModelError("another command is writing to this folder", place, cure) from None
        except OSError as error:
            raise ModelError(f"cannot use this as a folder: {error.strerror or error}", place) from None
        try:
            self._inspect()
            self.runs = _stored_runs(self._root, self._manifest) if self._manifest else {}
            yield self
        finally:
            lock.release()

    def _inspect(self) -> None:
        place = Place(str(self._root))
        # A racing command writes its manifest first, so that is looked for last.
        names = (_RUNS, _RESULTS, _REPORT, *tables.TABLES)
        present = [name for name in names if os.path.lexists(self._root / name)]
        if not os.path.lexists(self._root / _MANIFEST):
            if present:
                message = f"this folder holds no experiment, and its {', '.join(present)} would be replaced"
                raise ModelError(message, place, _ELSEWHERE)
            return
        self._manifest = _manifest(self._root)
        held = identity(self._manifest)
        for what in held | self._identity:
            stored, asked = held.get(what), self._identity.get(what, "")
            if stored != asked:
                if what == "model text" and self._format_1 and stored == with_euler_text(asked):
                    message = "these runs were made when `clock fixed` meant what `clock euler` means now"
                    cure = f"to resume, change `fixed` to `euler` in the model; otherwise {_ELSEWHERE}"
                    raise ModelError(message, place, cure)
                detail = (
                    "differs"
                    if what in ("model text", "log", "log of inputs")
                    else f"is {stored}, not {asked}"
                )
                raise ModelError(
                    f"this folder holds another experiment: its {what} {detail}", place, _ELSEWHERE
                )

    def require_room_for(self, tasks: list[Task]) -> None:
        """New runs may join stored ones only if the same code made both."""
        place, version = Place(str(self._root)), self._manifest.get("ofusym")
        for name in {task.agent for task in self.runs} & set(self._agents):
            if self._manifest["agents"][name] not in (self._agents[name], self._format_1_agents[name]):
                message = f"this folder holds runs of another agent named {name!r}: its code or values differ"
                raise ModelError(message, place, f"rename the strategy, or {_ELSEWHERE}")
        if tasks and self.is_from_another_release and not self._has_only_format_1:
            message = f"ofusym {version} made these runs, so ofusym {ofusym.__version__} cannot add to them"
            raise ModelError(message, place, f"{_ELSEWHERE}; ofusym.read_experiment still opens this one")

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
        agents = {**self._manifest.get("agents", {}), **self._agents}
        header = {"format": FORMAT, "version": VERSION}
        self._manifest = {**header, **self._manifest, **record_of(setting), "agents": agents}
        _write(self._root / _MANIFEST, _json(self._manifest, indent=2))
        for name in self._agents:
            home = _home(self._root, name)
            try:
                home.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=home).close()  # shows, before any run, that one can be stored
            except OSError as error:
                raise ModelError(f"cannot write here: {error.strerror}", Place(str(home))) from None
        return setting

    def store(self, task: Task, run: Trial) -> None:
        record = {"experiment": stamp(self._manifest), "agent": task.agent, **record_of(run)}
        _write(_home(self._root, task.agent) / f"{task.run}.json", _json(record))
        self.runs[task] = run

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
        _write(self._root / _RESULTS, _json({**header, **as_json(result)}, indent=2))
        tables.write_all(self._root, result)

    def write_report(self, page: str) -> None:
        _write(self._root / _REPORT, page)


def _home(root: Path, agent: str) -> Path:
    """A name is used as it is only if every file system keeps it apart from all others."""
    is_plain = re.fullmatch(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,39}", agent)
    return root / _RUNS / (agent if is_plain else f"_{digest(agent)}")


def _manifest(root: Path) -> Record:
    path = root / _MANIFEST
    with _reading(path, "an ofusym experiment", _ELSEWHERE) as record:
        if record["format"] != FORMAT:
            raise ValueError("it holds something else")
        if record["version"] > VERSION:
            message = f"this experiment has format {record['version']}, and this ofusym reads up to {VERSION}"
            raise ModelError(message, Place(str(path)), "upgrade ofusym")
        if record["version"] == 1:
            record = from_format_1(record)
        setting_from(record)
        _stamps(record)
        return {**record, "agents": dict(record["agents"])}


def _stamps(manifest: Record) -> list[str]:
    earlier = manifest.get("format1")
    return [stamp(manifest), earlier["experiment"]] if earlier else [stamp(manifest)]


def _stored_runs(root: Path, manifest: Record) -> dict[Task, Trial]:
    runs, model, stamps = {}, setting_from(manifest).model, _stamps(manifest)
    for agent in manifest["agents"]:
        for path in _home(root, agent).glob("*.json"):
            if re.fullmatch(r"0|[1-9][0-9]*", path.stem):
                task = Task(agent, int(path.stem))
                with _reading(path, "a stored run", "move it away, and learn will run it again") as record:
                    if record["experiment"] not in stamps or Task(record["agent"], record["run"]) != task:
                        raise ValueError("it belongs elsewhere")
                    runs[task] = trial_from(record, model)
    return runs


@contextmanager
def _reading(path: Path, what: str, cure: str) -> Iterator[Record]:
    """Whatever is missing or malformed in the record is blamed on the file."""
    try:
        yield json.loads(path.read_bytes())
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read {what}: {error.strerror}", Place(str(path))) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"not {what}, or a damaged one ({error})", Place(str(path)), cure) from None


def _json(record: Record, indent: int | None = None) -> str:
    return json.dumps(record, indent=indent, allow_nan=False) + "\n"


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace", newline="")
