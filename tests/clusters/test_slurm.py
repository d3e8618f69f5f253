"""The batch examples, on a real Slurm."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import slurm
import xarray as xr
from failures import wait_until

from dask_dkrr import DKRR

EXAMPLES = Path(__file__).parents[2] / "examples" / "slurm"
SECRET = "not-a-real-secret-key"


@pytest.fixture(scope="module")
def environment():
    if not slurm.is_installed():
        pytest.skip("needs: apt-get install slurmctld slurmd slurm-client munge")
    with slurm.running() as environment:
        path = f"{Path(sys.executable).parent}:{environment['PATH']}"
        yield {
            **environment,
            **slurm.DASK_SETTINGS,
            "DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS": "['--host', '127.0.0.1', '--no-dashboard']",
            "PATH": path,
            "DASK_CONFIG": str(EXAMPLES),
            "WORKERS": "1",
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }


@pytest.fixture(scope="module")
def field():
    x, z = np.linspace(0, 1, 50), np.linspace(0, 1, 50)
    values = np.sin(5 * x[:, None]) * z + 0.05 * np.random.default_rng(0).normal(size=(50, 50))
    return xr.DataArray(values, {"x": x, "z": z}, name="height")


@pytest.fixture(scope="module")
def expected(field):
    return DKRR().fit(field.coords, field).predict(field.coords).values


@pytest.fixture
def submit(environment, field, tmp_path):
    field.to_zarr(tmp_path / "data.zarr", consolidated=False)
    (tmp_path / "log").touch()

    def submit(*arguments):
        command = ["sbatch", "--parsable", "--output=log", *map(str, arguments)]
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).strip()

    return submit


def assert_finishes(job, environment, folder, expected):
    """The job succeeds, with the right result, and leaves no worker and no checkpoint."""
    wait_until(lambda: not slurm.ask(environment, "squeue", "--noheader"), 180)
    log = (folder / "log").read_text()
    assert "JobState=COMPLETED" in slurm.ask(environment, "scontrol", "show", "job", job), log
    predicted = xr.open_zarr(folder / "predicted.zarr", consolidated=False).height
    np.testing.assert_allclose(predicted, expected, atol=1e-4)
    assert not os.listdir(folder / "work")
    assert not list(folder.glob(".dask-jobqueue*"))
    assert "Traceback" not in log
    assert "\r" not in log
    return log


def listening_addresses(folder):
    """Of the processes that work in this folder: the scheduler, nannies and workers."""
    ours = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]
    sockets = [socket for each in ours for socket in each.net_connections()]
    return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}


def test_cancelling_the_workers_ends_in_the_same_model(submit, environment, expected, tmp_path):
    job = submit(EXAMPLES / "fit.sbatch", "data.zarr", "height")
    wait_until(lambda: "Surveying took" in (tmp_path / "log").read_text(), 120)
    (worker,) = slurm.ask(environment, "squeue", "--noheader", "--name=dask-worker", "--format=%i")
    script = " ".join(slurm.ask(environment, "scontrol", "write", "batch_script", worker, "-"))
    assert listening_addresses(tmp_path) == {"127.0.0.1"}
    slurm.ask(environment, "scancel", worker)

    assert "Replacing 1 worker jobs" in assert_finishes(job, environment, tmp_path, expected)
    assert "tls://127.0.0.1" in script
    assert "PRIVATE KEY" not in script
    assert SECRET not in script


def test_the_same_from_python(submit, environment, expected, tmp_path):
    job = submit("--mem=4G", "--wrap", f"python '{EXAMPLES / 'fit.py'}' data.zarr height")
    assert "Surveying took" in assert_finishes(job, environment, tmp_path, expected)


def test_jobs_that_never_start_end_in_a_message(environment, field, tmp_path):
    field.to_zarr(tmp_path / "data.zarr", consolidated=False)
    line = "dkrr fit data.zarr --target height --out model.zarr --cluster slurm --wait 1s"
    too_large = environment | {"DASK_JOBQUEUE__SLURM__CORES": "64"}
    result = subprocess.run(line.split(), env=too_large, cwd=tmp_path, capture_output=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(b"Error: No worker has been available for 1 s")
    assert not slurm.ask(environment, "squeue", "--noheader")
    assert {path.name for path in tmp_path.iterdir()} <= {"data.zarr", "logs"}
