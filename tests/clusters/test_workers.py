"""Workers that die, never come, or see another disk."""

import os
import signal
import ssl
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster
from failures import (
    BLOCKS,
    SETTINGS,
    assert_undisturbed,
    die,
    estimator,
    lazy_rows,
    leftovers,
    rows,
    take_number,
    wait_until,
)

from dask_dkrr.clusters import queues
from dask_dkrr.clusters.starting import DASHBOARD, connect
from dask_dkrr.execution import remote
from dask_dkrr.execution.resources import Resources
from dask_dkrr.execution.tasks import task, tree_reduce
from dask_dkrr.storage import workspace


@pytest.fixture(scope="module")
def mortal():
    """Two worker processes, which are replaced when they die."""
    # Dask retires a worker that is absent 15 s after it died, as it may be by the next test's hand.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}), connect(2) as client:
        yield client


@pytest.fixture
def threaded(monkeypatch):
    """A cluster with no workers yet. They come and go quickly, as they share this process."""
    monkeypatch.setattr(remote, "POLL_SECONDS", 0.05)
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    options |= {"protocol": "tcp://", "host": "127.0.0.1", "worker_dashboard_address": None}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster):
        yield cluster


def die_at_read(folder, number):
    if take_number(folder) == number:
        die()


@pytest.mark.parametrize(("method", "keep"), [*((m, True) for m in SETTINGS), ("cells", False)])
def test_killing_a_worker_changes_nothing(method, keep, mortal, tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    (reads := tmp_path / "reads").mkdir()
    mortal.wait_for_workers(2, timeout=60)
    before = set(mortal.nthreads())
    model = estimator(method, workdir=tmp_path / "work" if keep else None)
    model.fit(*lazy_rows(partial(die_at_read, reads, BLOCKS + 9)))
    assert len(before & set(mortal.nthreads())) == 1
    assert not leftovers(tmp_path / "work")
    with dask.config.set(scheduler="threads"):
        assert_undisturbed(model)


def test_a_local_cluster_listens_on_loopback_only(mortal):
    mortal.wait_for_workers(2, timeout=60)
    processes = map(psutil.Process, [os.getpid(), *mortal.run(os.getpid).values()])
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_workers_that_cannot_see_the_workdir_are_found_first(mortal, tmp_path, monkeypatch):
    """Each process has its own /proc/self/cwd, as each node has its own /tmp."""
    (reads := tmp_path / "reads").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match=r"workers cannot see .* Set workdir to a shared folder"):
        estimator("fourier", workdir="/proc/self/cwd/work").fit(
            *lazy_rows(partial(take_number, reads))
        )
    assert not os.listdir(reads)
    assert not os.listdir(tmp_path / "work")


def test_a_fit_with_no_worker_stops(threaded):
    impatient = dask.config.set({"dkrr.worker-timeout": "300ms"})
    with impatient, pytest.raises(OSError, match=r"No worker has been available for 0\.3 s"):
        estimator("fourier").fit(*rows())


def slow_read(folder):
    take_number(folder)
    time.sleep(0.1)


def in_background(function):
    thread = threading.Thread(target=function)
    thread.start()
    return thread


def lose_workers(cluster):
    """As at the end of a job: what they held is handed to nobody."""
    for name in list(cluster.workers):
        del cluster.worker_spec[name]
        cluster.sync(cluster.workers.pop(name).close)


def test_a_fit_whose_workers_leave_stops_and_keeps_its_work(threaded, tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    (reads := tmp_path / "reads").mkdir()
    threaded.scale(1)
    model, data = (
        estimator("fourier", workdir=tmp_path / "work"),
        lazy_rows(partial(slow_read, reads)),
    )

    def leave():
        wait_until(lambda: len(os.listdir(reads)) > BLOCKS + 10)
        lose_workers(threaded)

    thread = in_background(leave)
    with dask.config.set({"dkrr.worker-timeout": 2}), pytest.raises(OSError, match="No worker"):
        model.fit(*data)
    thread.join()
    before = len(os.listdir(reads))
    threaded.scale(3)
    assert_undisturbed(model.fit(*data))
    assert len(os.listdir(reads)) - before <= BLOCKS + 9


def slow_number(number):
    time.sleep(0.1)
    return number


@pytest.mark.parametrize("keep", [True, False])
def test_work_that_outlasts_every_worker_ends(keep, threaded, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)  # a progress bar must not hang either
    threaded.scale(1)
    done, resources = threading.Event(), Resources.detect()

    def walltime():
        while not done.wait(0.6):
            lose_workers(threaded)
            threaded.scale(1)

    work = tree_reduce(sum, [task(slow_number, number) for number in range(30)])
    with workspace.Workspace(tmp_path if keep else None, 0) as space:
        space.resume("test")
        thread = in_background(walltime)
        try:
            if keep:
                assert space.reduce("Adding", work, resources) == sum(range(30))
            else:
                with pytest.raises(OSError, match=r"[Ss]et a workdir to keep finished"):
                    space.reduce("Adding", work, resources)
        finally:
            done.set()
            thread.join()


def test_a_scheduler_that_never_starts_is_reported(tmp_path):
    with pytest.raises(OSError, match="No scheduler has written"):
        connect(scheduler_file=tmp_path / "scheduler.json", wait="200ms").__enter__()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"workers": 2, "scheduler_file": "s.json"}, "only one of"),
        ({"workers": 0}, "positive"),
        ({"wait": "soon"}, "no duration"),
        ({"cluster": "condor"}, "slurm, pbs"),
        *(({"cluster": kind}, f"jobqueue.{kind}.cores") for kind in ("slurm", "pbs", "sge", "lsf")),
    ],
)
def test_bad_requests_are_refused_and_ctrl_c_still_fails(arguments, message):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(ValueError, match=message):
        connect(**arguments).__enter__()
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("kind", ["slurm", "pbs", "sge", "lsf"])
def test_a_job_finds_its_keys_whatever_the_folder_is_called(kind, tmp_path, monkeypatch):
    (folder := tmp_path / "Ann's data (2) $HOME").mkdir()
    monkeypatch.chdir(folder)
    settings = {"cores": 1, "memory": "1GB", "scheduler-options": {"host": "127.0.0.1"}}
    settings |= {"python": "printf '%s\\n'", "job-script-prologue": ["echo prologue"]}
    settings |= {"worker-extra-args": ["--lifetime", "1h"]}
    settings |= {"use-stdin": True}  # or else LSF is asked for its version
    settings = {f"jobqueue.{kind}.{name}": value for name, value in settings.items()}
    queues._import_jobqueue()
    with dask.config.set(settings), queues.open_queue(kind, DASHBOARD) as queue:
        script = queue.job_script() + "\npwd"
        words = subprocess.check_output(["bash", "-c", script], cwd="/", text=True).splitlines()
        assert words[0] == "prologue"
        assert words[words.index("--dashboard-address") + 1] == "127.0.0.1:0"
        assert words[words.index("--lifetime") + 1] == "1h"
        assert words[words.index("--preload") + 1] == "dask_dkrr.clusters.tls"
        assert Path(words[-1], words[words.index("--tls-key") + 1]).is_file()
        assert ssl.SSLContext.sslsocket_class is not ssl.SSLSocket
    assert ssl.SSLContext.sslsocket_class is ssl.SSLSocket


@pytest.mark.parametrize(
    "limits",
    [
        {"CPUS_PER_TASK": "1", "MEM_PER_NODE": "1000"},
        {"CPUS_ON_NODE": "1", "MEM_PER_CPU": "1000"},
        {"CPUS_PER_TASK": "1", "MEM_PER_NODE": "1G"},
        {"CPUS_ON_NODE": "1(x2)", "MEM_PER_NODE": "", "MEM_PER_CPU": "1000mb"},
    ],
)
def test_defaults_respect_slurm(limits, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with dask.config.set(scheduler="threads"):
        resources = Resources.detect()
    assert resources.threads == 1
    assert 300 * 2**20 < resources.memory < 600 * 2**20
