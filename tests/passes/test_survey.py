"""The survey's sample is the same rows, however they lie in blocks."""

import numpy as np
import pytest

from dask_dkrr import DKRR
from dask_dkrr.core.hashing import Purpose, position_keys, salt
from dask_dkrr.execution.resources import Resources
from dask_dkrr.features.schema import Features
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.passes import rows
from dask_dkrr.passes.scans import Scan
from dask_dkrr.storage.workspace import Workspace

N = 100_000
ROW = np.arange(N)
X = np.random.default_rng(0).random((N, 1))
USABLE = {"all": ROW >= 0, "scattered": ROW % 50 == 0, "bunched": ROW < 3000, "few": ROW < 500}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 2**16)


@pytest.mark.parametrize(
    ("usable", "extra_passes"), [("all", 0), ("scattered", 0), ("bunched", 1), ("few", 1)]
)
def test_the_sample_is_the_rows_with_the_lowest_keys(usable, extra_passes):
    table, _ = open_table(X, np.where(USABLE[usable], 1.0, np.nan))
    with Workspace(None, 2**30) as workspace:
        scan = Scan.of(table, Features.of(table), False, (1000, 3), workspace, Resources.detect())
    positions = ROW[USABLE[usable]]
    expected = positions[np.argsort(position_keys(positions, salt(3, Purpose.SAMPLE)))][:1000]
    np.testing.assert_array_equal(scan.survey.sample.position, expected)
    assert scan.survey.extra_passes == extra_passes


def test_an_extra_pass_is_reported():
    model = DKRR("average", kernel="gaussian", sigma=0.3, lam=1e-3, partitions=10)
    passes = [
        model.fit(X, np.where(USABLE[usable], X[:, 0], np.nan)).report_["passes"]
        for usable in ("scattered", "bunched")
    ]
    assert passes[1] == passes[0] + 1
