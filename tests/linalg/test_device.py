"""Choosing a device, on any machine."""

from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from click.testing import CliRunner

from dask_dkrr import DKRR
from dask_dkrr.cli import main
from dask_dkrr.execution.tasks import task
from dask_dkrr.linalg import backends

X, y = np.linspace(0, 1, 20)[:, None], np.linspace(0, 1, 20)
SETTINGS = {"method": "average", "kernel": "gaussian", "sigma": 0.5, "lam": 1e-4}


def obstacle():
    return "CUDA finds none"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(backends, "obstacle", obstacle)


def test_a_missing_gpu_is_refused_before_data_is_read(no_gpu, no_compute):
    with no_compute(), pytest.raises(ValueError, match=r"NVIDIA GPU.*this machine.*device='cpu'"):
        DKRR(device="cuda").fit(da.from_array(X), da.from_array(y))


def test_a_missing_gpu_is_refused_at_prediction(no_gpu):
    model = DKRR(**SETTINGS).fit(X, y).set_params(device="cuda")
    for call in (lambda: model.predict(X), lambda: model.score(X, y)):
        with pytest.raises(backends.NoGpuError):
            call()


def test_a_worker_without_a_gpu_is_named(client, monkeypatch):
    monkeypatch.setattr(backends, "obstacle", lambda: "CUDA finds none")
    with pytest.raises(backends.NoGpuError, match=r"the worker tcp://127\.0\.0\.1"):
        DKRR(device="cuda").fit(X, y)


@pytest.mark.parametrize("call", ["fit", "plan"])
@pytest.mark.parametrize("name", ["gpu", "auto", None])
def test_an_unknown_device_is_refused(call, name):
    with pytest.raises(ValueError, match=r"device=.* is not valid.*'cuda'"):
        getattr(DKRR(device=name), call)(X, y)


def test_a_task_keeps_the_device_that_it_was_built_on(client):
    def chosen():
        from dask_dkrr.linalg import backends

        return backends._chosen.get()

    with backends.using("cuda"):
        built, bound = task(chosen), backends.bound(chosen)
    assert (built.compute(), task(chosen).compute()) == ("cuda", "cpu")
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(bound).result(), pool.submit(chosen).result()) == ("cuda", "cpu")


@pytest.mark.parametrize(
    "command",
    ["fit data.csv --target y --out m.zarr", "predict m.zarr data.csv --out p.csv", "score m data"],
)
def test_commands_refuse_a_missing_gpu_first(no_gpu, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, [*command.split(), "--device", "cuda"])
    assert result.exit_code == 1
    assert "needs an NVIDIA GPU" in result.output
