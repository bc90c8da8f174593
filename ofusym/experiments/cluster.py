"""The same batches on a Dask distributed cluster."""

import concurrent.futures
import operator
import pickle
import pkgutil
import platform
import queue
import threading
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from typing import Any

import ofusym
from ofusym.errors import ModelError
from ofusym.experiments.job import REPORT_SECONDS, Batch, Finish, Job, Progress, one_blas_thread, throttled

_CONNECT_SECONDS = 3
_SILENT_SECONDS = 10  # a local worker starts sooner
_NO_WORKER_SECONDS = 3600  # a batch queue can take this long to grant one
# Runs share their model's scratch arrays and hold the GIL, so a worker's threads take turns.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client for an address, or the given client, once the workers that it has are known to match ours."""
    try:
        from distributed import Client
    except ImportError:
        cure = 'install it: pip install "dask[distributed]"'
        raise ModelError("--scheduler needs Dask distributed, which is not installed", cure=cure) from None
    if not isinstance(scheduler, str | Client) or not scheduler:
        raise ModelError(f"scheduler must be an address or a distributed.Client, not {scheduler!r}")
    with _client_at(scheduler) if isinstance(scheduler, str) else nullcontext(scheduler) as client:
        _require_like_workers(client)
        yield client


def _client_at(address: str) -> Any:
    from distributed import Client
    from distributed.comm import resolve_address

    try:
        resolve_address(address)  # given a malformed one, the client hangs for seconds as it is collected
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cure = "start one with `dask scheduler`, and give the address that it prints: tcp://HOST:8786"
        raise ModelError(f"cannot reach a Dask scheduler at {address} ({error})", cure=cure) from None


def _require_like_workers(client: Any) -> None:
    """Asked through the standard library, since a function of ours would travel as bytecode."""
    pythons = client.run(platform.python_version)
    releases = client.run(pkgutil.resolve_name, "ofusym:__version__", on_error="return")
    for worker in pythons.keys() & releases.keys():
        if not isinstance(releases[worker], str):
            message = f"the Dask worker {worker} cannot import ofusym ({releases[worker]})"
            raise ModelError(message, cure=f"install {_software()} there")
        _require_software(worker, _software(releases[worker], pythons[worker]), _software())


def _software(release: str | None = None, python: str = platform.python_version()) -> str:
    """A strategy travels as bytecode, which changes with Python's minor version."""
    return f"ofusym {release or ofusym.__version__} on Python {python.rpartition('.')[0]}"


def _require_software(worker: str, found: str, wanted: str) -> None:
    if found != wanted:
        raise ModelError(f"the Dask worker {worker} runs {found}", cure=f"install {wanted} there")


def _await_worker(client: Any) -> None:
    """Call it after submitting: an adaptive cluster starts workers only when it has tasks."""
    with suppress(TimeoutError):
        client.wait_for_workers(1, timeout=_SILENT_SECONDS)
        return
    cure = f"start some with `dask worker {client.scheduler.address} --nworkers auto --nthreads 1`"
    warnings.warn(f"waiting for a Dask worker; if none is on its way, {cure}", stacklevel=1)
    try:
        client.wait_for_workers(1, timeout=_NO_WORKER_SECONDS)
    except TimeoutError:
        raise ModelError(f"the cluster has had no worker for {_NO_WORKER_SECONDS:g} s", cure=cure) from None


def work_on(client: Any, job: Job, batches: Sequence[Batch], finish: Finish, progress: Progress) -> None:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    topic = f"ofusym-{uuid.uuid4().hex}"
    fractions = [0.0] * len(batches)
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    waiting: dict[Any, int] = {}

    def note(event: tuple[float, tuple[int, float]]) -> None:
        index, fraction = event[1]
        fractions[index] = max(fractions[index], fraction)

    try:
        client.subscribe_topic(topic, note)
        waiting = _submitted(client, job, batches, topic)
        for future in waiting:
            future.add_done_callback(ended.put)
        while waiting:
            try:
                future = ended.get(timeout=REPORT_SECONDS)
            except queue.Empty:
                _await_worker(client)
            else:
                finish(batches[waiting[future]], pickle.loads(future.result()))
                fractions[waiting.pop(future)] = 1.0
            progress(sum(fractions) / len(batches))
    except KilledWorker:
        cure = "see their logs; if memory ran out, raise their --memory-limit"
        raise ModelError(f"Dask workers kept dying during {batches[waiting[future]]}", cure=cure) from None
    except Exception as error:
        is_lost = isinstance(error, concurrent.futures.CancelledError | CommClosedError)
        if client.status == "running" and not is_lost:
            if isinstance(error, ImportError):
                _require_like_workers(client)  # one may have joined without ofusym
            raise
        cure = "with --out, the same command resumes"
        raise ModelError("the connection to the Dask cluster was lost", cure=cure) from error
    finally:
        if client.status == "running":
            client.cancel(list(waiting))
            client.unsubscribe_topic(topic)


def _submitted(client: Any, job: Job, batches: Sequence[Batch], topic: str) -> dict[Any, int]:
    try:
        packed = job.packed()
    except Exception as error:  # pickling runs the user's objects' own code
        raise ModelError(f"an agent cannot be sent to the cluster: {error!r}") from None
    shared = client.submit(bytes, packed, key=f"{topic}-job")
    # Found by name on a worker, so the scheduler needs no ofusym, and may have another Python.
    entry = client.submit(pkgutil.resolve_name, f"{__name__}:perform", key=f"{topic}-entry")
    calls = [(entry, _software(), topic, shared, index, *batch) for index, batch in enumerate(batches)]
    keys = [f"{topic}-{index}" for index in range(len(batches))]
    futures = client.map(operator.call, *zip(*calls, strict=True), key=keys)
    return {future: index for index, future in enumerate(futures)}


def perform(software: str, topic: str, packed_job: bytes, index: int, *batch: Any) -> bytes:
    """A Dask worker's side."""
    from distributed import get_worker

    worker = get_worker()
    _require_software(worker.address, _software(), software)  # it may have joined after the first check

    @throttled
    def report(fraction: float) -> None:
        # Dask cannot stop a thread, so a run that nobody waits for must notice and end itself.
        if getattr(worker.state.tasks.get(f"{topic}-{index}"), "state", None) == "cancelled":
            raise concurrent.futures.CancelledError
        worker.log_event(topic, (index, fraction))

    with _ONE_AT_A_TIME, one_blas_thread(), suppress(concurrent.futures.CancelledError):
        report(0.0)
        return pickle.dumps(_unpacked(packed_job).perform(Batch(*batch), report))
    return b""


@lru_cache(maxsize=2)
def _unpacked(packed_job: bytes) -> Job:
    """Kept between batches, with the parsed model and the true plan."""
    return pickle.loads(packed_job)
