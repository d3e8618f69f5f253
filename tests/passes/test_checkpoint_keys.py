"""A pass is found again by what it computes, and by nothing else."""

from functools import partial

import numpy as np
import pytest

from dask_dkrr.core.arrays import Block
from dask_dkrr.execution.resources import Resources
from dask_dkrr.execution.tasks import Hint, shared, task, tree_reduce
from dask_dkrr.features.schema import Features
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.passes.rows import Rows
from dask_dkrr.storage.fingerprints import fingerprint
from dask_dkrr.storage.workspace import Workspace

TABLE, _ = open_table(np.arange(8.0)[:, None], np.arange(8.0))


def rows(*chunks):
    return Rows.in_chunks(TABLE, Features.of(TABLE), (chunks or (4, 4),))


def total(block, factor, threads=1):
    return float(factor * block.y.sum())


def less(amount):
    return partial(Block.minus, intercept=np.array([amount]))


def test_passes_in_a_loop_get_their_own_results(tmp_path):
    with Workspace(tmp_path, 2**30) as workspace:
        workspace.resume("one fit")

        def run(rows, factor):
            work = tree_reduce(sum, rows.map(total, shared(factor)))
            return workspace.reduce("Summing", work, Resources.here())

        found = [run(rows().then(less(n)), factor) for n in (0, 1) for factor in (1, 2)]
        assert found == [28, 56, 20, 40]
        files = sorted(tmp_path.rglob("*"))
        assert run(rows().then(less(1)), 2) == 40
        assert sorted(tmp_path.rglob("*")) == files


def test_the_key_ignores_how_the_work_is_run():
    plain = rows().then(less(1))
    assert fingerprint(plain.map(total, 2, Hint(1))) == fingerprint(
        plain.held(Resources.here()).map(total, shared(2), Hint(8))
    )


@pytest.mark.parametrize(
    "other",
    [
        lambda: rows(3, 5).map(total, 2),
        lambda: rows().map(total, 3),
        lambda: rows().map(total, task(abs, -3)),
        lambda: rows().map(total, 2)[::-1],
        lambda: rows().then(less(1)).held(Resources.here()).map(total, 2),
    ],
)
def test_the_key_covers_all_that_a_result_depends_on(other):
    assert fingerprint(other()) != fingerprint(rows().map(total, 2))
