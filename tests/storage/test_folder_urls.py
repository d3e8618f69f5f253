"""URLs of file systems that, like SFTP, write only into folders that exist."""

import os

import fsspec
import numpy as np
import pytest
from failures import PROBES, estimator, rows
from fsspec.implementations.local import LocalFileSystem

from dask_dkrr import load, shuffle_to_zarr
from dask_dkrr.storage import workspace

X, Y = (part[:2000] for part in rows())


class Strict(LocalFileSystem):
    protocol = "strict"

    def __init__(self, **options):
        super().__init__(auto_mkdir=False)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("strict://host"))


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    fsspec.register_implementation("strict", Strict, clobber=True)
    return f"strict://host{tmp_path}/new"


def test_a_workdir_and_a_model(url, tmp_path):
    model = estimator("cells", workdir=f"{url}/work").fit(X, Y)
    for _ in range(2):
        model.save(f"{url}/saved/model", overwrite=True)
    np.testing.assert_array_equal(load(f"{url}/saved/model").predict(PROBES), model.predict(PROBES))
    assert [name[:6] for name in os.listdir(tmp_path / "new/work")] == ["model-"]
    assert len(os.listdir(tmp_path / "new/saved/model")) == 3


def test_shuffled_rows(url, tmp_path):
    group = shuffle_to_zarr(X, Y, f"{url}/rows", 500, workdir=f"{url}/work")
    np.testing.assert_array_equal(np.sort(group["y"][:]), np.sort(Y))
    assert sorted(os.listdir(tmp_path / "new")) == ["rows", "work"]
    assert sorted(os.listdir(tmp_path / "new/rows")) == ["X", "y", "zarr.json"]
