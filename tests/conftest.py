import os
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


def _require(path):
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the data set {path}")
    return path


@pytest.fixture(scope="session")
def data_file():
    """The path of a real data set, which is kept outside the repository."""
    return lambda name: _require(DATA / f"{name}.parquet")


@pytest.fixture(scope="session")
def ferret_file():
    """The path of a data set from Debian's ferret-datasets."""
    return lambda name: _require(Path("/usr/share/ferret-vis/data") / name)


@pytest.fixture(scope="session")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Two real worker processes, as the current scheduler."""
    with Client(cluster) as client:
        yield client


@pytest.fixture
def no_compute():
    """A context in which any Dask computation fails the test."""

    def refuse(*args, **kwargs):
        raise AssertionError("computed too early")

    return lambda: dask.config.set(scheduler=refuse)
