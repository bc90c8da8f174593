import socket
import sys
from functools import partial

import pytest

import ofusym
from ofusym.agents import Strategy
from ofusym.experiments import cluster

distributed = pytest.importorskip("distributed")
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
LOOPBACK = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    "dashboard_address": None,
    "scheduler_kwargs": NO_DASHBOARD,
}
IN_THIS_PROCESS = {**LOOPBACK, "processes": False, "protocol": "tcp"}


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **LOOPBACK) as started:
        yield started.scheduler_address


def test_a_cluster_gives_the_serial_result_and_stores_it(room, address, bits, tmp_path, no_report):
    agents = ["ofu", "oracle", Strategy("shrunk", lambda situation: 0.9 * situation.estimate)]
    remote = ofusym.learn(room, 20, agents, runs=2, scheduler=address, out=tmp_path)
    assert bits(remote) == bits(ofusym.learn(room, 20, agents, runs=2, workers=1))
    assert bits(ofusym.read_experiment(tmp_path)) == bits(remote)


def test_a_cluster_sweeps_over_random_truths(room, address, bits):
    sweep = partial(
        ofusym.sweep, room, "eps", [0.1, 0.2], 1, agent=["greedy", "oracle"], runs=2, truths="random"
    )
    assert bits(sweep(scheduler=address)) == bits(sweep(workers=1))


def test_a_given_client_stays_open_and_a_strategy_s_exception_comes_back(room, address):
    with distributed.Client(address, set_as_default=False) as client:
        with pytest.raises(ZeroDivisionError):
            ofusym.learn(room, 5, Strategy("broken", lambda _: 1 / 0), scheduler=client)
        assert client.status == "running"


def test_another_version_is_refused(room, address, monkeypatch):
    monkeypatch.setattr(ofusym, "__version__", "99")
    with pytest.raises(ofusym.ModelError, match=r"(?s)worker .* runs ofusym .*install ofusym 99"):
        ofusym.learn(room, 5, scheduler=address)


def test_another_python_is_refused_before_anything_is_sent(room, address):
    with distributed.Client(address, set_as_default=False) as client:
        client.run(exec, "import platform; platform.real = platform.python_version", {})
        client.run(exec, "import platform; platform.python_version = lambda: '3.99.1'", {})
        client.submit = client.map = None
        try:
            with pytest.raises(
                ofusym.ModelError, match=r"(?s)runs .* on Python 3\.99\s+install .* on Python"
            ):
                ofusym.learn(room, 5, scheduler=client)
        finally:
            client.run(exec, "import platform; platform.python_version = platform.real", {})


def test_a_worker_that_joins_later_is_checked_too(room, address, monkeypatch):
    monkeypatch.setattr(cluster, "_require_like_workers", lambda _: None)
    monkeypatch.setattr(cluster, "_software", lambda: "ofusym 1 on Python 3.99")
    with pytest.raises(ofusym.ModelError, match=r"install ofusym 1 on Python 3\.99"):
        ofusym.learn(room, 5, scheduler=address)


def test_a_cluster_that_scales_from_zero_is_waited_for(room, bits):
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **IN_THIS_PROCESS) as elastic:
        elastic.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        remote = ofusym.learn(room, 5, runs=2, scheduler=elastic.scheduler_address)
    assert bits(remote) == bits(ofusym.learn(room, 5, runs=2, workers=1))


def test_a_cluster_with_no_worker_is_reported_and_in_the_end_given_up(room, monkeypatch):
    monkeypatch.setattr(cluster, "_SILENT_SECONDS", 0.1)
    monkeypatch.setattr(cluster, "_NO_WORKER_SECONDS", 0.1)
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as empty,
        pytest.warns(UserWarning, match="waiting for a Dask worker"),
        pytest.raises(ofusym.ModelError, match="no worker"),
    ):
        ofusym.learn(room, 5, scheduler=empty.scheduler_address)


def test_an_absent_scheduler_is_reported_before_the_folder_is_made(room, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed, pytest.raises(ofusym.ModelError, match="cannot reach a Dask scheduler"):
        closed.bind(("127.0.0.1", 0))
        ofusym.learn(room, 5, scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("malformed", ["nonsense://127.0.0.1:1", "127.0.0.1:port"])
def test_a_malformed_address_is_reported(room, malformed):
    with pytest.raises(ofusym.ModelError, match="cannot reach a Dask scheduler"):
        ofusym.learn(room, 5, scheduler=malformed)


def test_the_missing_extra_is_named(room, address, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ofusym.ModelError, match=r"dask\[distributed\]"):
        patch.setitem(sys.modules, "distributed", None)
        ofusym.learn(room, 5, scheduler=address)
