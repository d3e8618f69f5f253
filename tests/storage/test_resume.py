"""With a workdir, running the same work again continues it, and other work never does."""

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import zarr
from failures import (
    BLOCKS,
    PROBES,
    SETTINGS,
    assert_undisturbed,
    counter,
    die,
    estimator,
    lazy_rows,
    leftovers,
    rows,
)
from hypothesis import given
from hypothesis import strategies as st

from dask_dkrr import DKRR
from dask_dkrr.core.arrays import Block
from dask_dkrr.core.checksums import Checksum
from dask_dkrr.linalg import backends
from dask_dkrr.methods.cells import method as cells
from dask_dkrr.storage import folders, workspace
from dask_dkrr.storage.checkpoints import PROBE, Checkpoints
from dask_dkrr.storage.fingerprints import fingerprint
from dask_dkrr.storage.resuming import resumable
from dask_dkrr.tuning import choice


class Saves:
    """Lists the checkpoints that are written, and calls ``then()`` after ``limit`` of them."""

    def __init__(self, patch):
        self.names, self.limit, self.then = [], None, interrupt
        save, lock = Checkpoints.save, threading.Lock()

        def counting(checkpoints, name, result):
            with lock:
                if len(self.names) == self.limit:
                    self.then()
                save(checkpoints, name, result)
                self.names.append(name)

        patch.setattr(Checkpoints, "save", counting)

    def of(self, function, *arguments, limit=None):
        self.names, self.limit = [], limit
        if limit is None:
            function(*arguments)
        else:
            with pytest.raises(KeyboardInterrupt), dask.config.set(scheduler="sync"):
                function(*arguments)
        self.limit = None
        return list(self.names)


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def saves(monkeypatch):
    return Saves(monkeypatch)


def go_out_of_core(patch):
    patch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    patch.setattr(cells, "MOST_TILE_ROWS", 1)


def killed_fit(method, workdir, limit):
    patch = pytest.MonkeyPatch()
    go_out_of_core(patch)
    saves = Saves(patch)
    saves.limit, saves.then = limit, die
    with dask.config.set(num_workers=2):
        estimator(method, workdir=workdir).fit(*lazy_rows())


@pytest.mark.parametrize("method", SETTINGS)
def test_a_killed_fit_continues_on_other_threads(method, tmp_path, saves, monkeypatch):
    go_out_of_core(monkeypatch)
    whole, resumed = (estimator(method, workdir=tmp_path / name) for name in "ab")
    with dask.config.set(num_workers=2):
        total = len(saves.of(whole.fit, *lazy_rows()))
    limit = total - 4 if method == "cells" else int(0.7 * total)  # there, between two tiles
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dask_dkrr.estimator"])
    process = context.Process(target=killed_fit, args=(method, resumed.workdir, limit))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert leftovers(resumed.workdir)

    with dask.config.set(num_workers=3):
        assert len(saves.of(resumed.fit, *lazy_rows())) == total - limit
    np.testing.assert_allclose(resumed.predict(PROBES), whole.predict(PROBES), atol=1e-9)
    assert not leftovers(resumed.workdir)
    assert len(os.listdir(resumed.workdir)) == len(os.listdir(whole.workdir))


@pytest.mark.parametrize("method", SETTINGS)
def test_a_workdir_changes_no_result_and_is_left_empty(method, tmp_path):
    assert_undisturbed(estimator(method, workdir=tmp_path).fit(*lazy_rows()))
    assert not os.listdir(tmp_path)


def test_without_a_workdir_nothing_is_kept(saves):
    assert not saves.of(estimator("nystrom").fit, *lazy_rows())


def test_finished_blocks_are_not_read_again(tmp_path, saves):
    reads, model = counter(), estimator("fourier", workdir=tmp_path)
    done = [name for name in saves.of(model.fit, *lazy_rows(), limit=12) if "/" in name]
    assert_undisturbed(model.fit(*lazy_rows(lambda: next(reads))))
    assert len(done) > 5
    assert next(reads) == 2 * BLOCKS - len(done)


@pytest.mark.parametrize("long_tails", [False, True])
def test_tuning_is_not_repeated(long_tails, tmp_path, saves, monkeypatch):
    X, y = (part[:2500] for part in rows())
    X = np.exp(8 * X - 8) if long_tails else X
    whole, resumed = DKRR(workdir=tmp_path), DKRR(workdir=tmp_path)
    saves.of(resumed.fit, X, y, limit=len(saves.of(whole.fit, X, y)) - 1)
    monkeypatch.setattr(choice, "propose", lambda *_: pytest.fail("tuned again"))
    saves.of(resumed.fit, X, y)
    assert isinstance(resumed.sigma_, dict) == long_tails
    assert (resumed.kernel_, resumed.lam_) == (whole.kernel_, whole.lam_)
    np.testing.assert_allclose(resumed.predict(PROBES), whole.predict(PROBES), atol=1e-9)


def changed(values, index, value):
    values = values.copy()
    values[index] = value
    return values


CHANGES = {
    "one bit of y": lambda X, y: ({}, (X, changed(y, 7, np.nextafter(y[7], 9)))),
    "one feature": lambda X, y: ({}, (changed(X, (7, 1), 0.5), y)),
    "the order": lambda X, y: ({}, (X[::-1], y[::-1])),
    "a weight": lambda X, y: ({}, (X, y, changed(np.ones(len(y)), 7, 2))),
    "unlabelled rows": lambda X, y: ({}, (X, y, None, X[:100])),
    "lam": lambda X, y: ({"lam": 1e-3}, (X, y)),
    "sigma": lambda X, y: ({"sigma": 0.2}, (X, y)),
    "the seed": lambda X, y: ({"random_state": 1}, (X, y)),
    "the intercept": lambda X, y: ({"fit_intercept": False}, (X, y)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_other_work_neither_uses_nor_removes_a_checkpoint(change, tmp_path, saves):
    data, model = [part[:800] for part in rows()], estimator("average", partitions=8)
    model.set_params(workdir=tmp_path)
    total = len(saves.of(model.fit, *data))
    saves.of(model.fit, *data, limit=total - 1)
    settings, other_data = CHANGES[change](*data)
    other = DKRR(**model.get_params() | settings)
    assert len(saves.of(other.fit, *other_data)) >= total
    assert len(saves.of(model.fit, *data)) == 1


def gaussian(width):
    return lambda A, B: np.exp(-np.square((A[:, None] - B) / width).sum(axis=2))


@pytest.mark.parametrize("n_basis", ["auto", 20])
def test_a_callable_kernel_is_known_by_its_definition(n_basis, tmp_path, saves):
    data = [part[:400] for part in rows()]
    settings = {"lam": 1e-4, "partitions": 8, "n_basis": n_basis, "workdir": tmp_path}
    first, same, other = (DKRR(kernel=gaussian(width), **settings) for width in (0.3, 0.3, 0.4))
    total = len(saves.of(first.fit, *data))
    saves.of(DKRR(**first.get_params()).fit, *data, limit=total - 4)
    assert len(saves.of(other.fit, *data)) == total
    assert len(saves.of(same.fit, *data)) == 4
    np.testing.assert_allclose(same.predict(PROBES), first.predict(PROBES), atol=1e-9)


def test_a_function_is_known_by_its_code_and_globals():
    def define(text):
        scope = {"__name__": "user"}
        exec(text, scope)
        return fingerprint(scope["f"])

    texts = [f"w = {w}\ng = lambda x: x {op} w\nf = lambda x: g(x)" for w in "12" for op in "*/"]
    assert len(set(map(define, texts + texts))) == 4
    assert fingerprint(lock := threading.Lock()) != fingerprint(lock)


@given(st.integers(0, 100))
def test_the_digest_does_not_depend_on_blocks(cut):
    X, y = (part[:100] for part in rows())
    block = Block(X, y[:, None], np.ones(100), np.arange(100))
    digests = [Checksum.of(block.take(run), True).digest for run in (slice(cut), slice(cut, 100))]
    assert sum(digests) % 2**64 == Checksum.of(block, True).digest


HARMS = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "flipped": lambda path: path.write_bytes(bytes(b ^ 1 for b in path.read_bytes())),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_checkpoint_is_made_again(harm, tmp_path, saves):
    model = estimator("fourier", workdir=tmp_path)
    names = saves.of(model.fit, *lazy_rows(), limit=12)
    for name in names[::3]:
        HARMS[harm](*tmp_path.glob(f"*/{name}"))
    assert set(saves.of(model.fit, *lazy_rows())) & set(names) == set(names[::3])
    assert_undisturbed(model)


@pytest.mark.parametrize("harm", [*HARMS, "rows changed"])
def test_damaged_routed_rows_are_named(harm, tmp_path, saves, monkeypatch):
    """The damage goes all through the rows, as finished partitions are not read again."""

    def change_rows(path):
        words = np.fromfile(path, np.int64)
        words[len(words) // 10 :] ^= 1
        words.tofile(path)

    def cut_rows(path):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 10])

    go_out_of_core(monkeypatch)
    model = estimator("average", workdir=tmp_path)
    saves.of(model.fit, *lazy_rows(), limit=30)
    (path,) = tmp_path.glob("checkpoints-*/rows-*/0")
    (HARMS | {"cut short": cut_rows, "rows changed": change_rows})[harm](path)
    with pytest.raises(OSError, match=f"{path} is damaged"):
        model.fit(*lazy_rows())
    path.unlink()
    assert_undisturbed(model.fit(*lazy_rows()))


@pytest.mark.parametrize("purged", ["checkpoints-*/rows-*/0", "model-*/part-*"])
def test_files_purged_from_a_workdir_are_made_again(purged, tmp_path, saves, monkeypatch):
    go_out_of_core(monkeypatch)
    model = estimator("average", workdir=tmp_path)
    saves.of(model.fit, *lazy_rows(), limit=30)
    for path in [next(tmp_path.glob(purged)), *list(tmp_path.glob(purged))[1:]]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    saves.of(model.fit, *lazy_rows())
    assert_undisturbed(model)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps(Planted())
    (tmp_path / "result").write_bytes(data + zlib.crc32(data).to_bytes(4))
    assert not Checkpoints(str(tmp_path), str(tmp_path)).has("result")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def checkpoints(tmp_path):
    folders.write_file(f"{tmp_path}/work/run/{PROBE}", b"")
    return Checkpoints(f"{tmp_path}/work", f"{tmp_path}/work/run")


def test_a_checkpoint_keeps_types_and_orders(checkpoints):
    matrix = np.arange(6.0).reshape(2, 3)
    arrays = [matrix.T, matrix[:, ::2], np.empty((0, 2)), np.array(1j), matrix > 2]
    result = arrays, {3: np.float32(0.1)}, np.uint64(2**63), 2**64, float("inf")
    checkpoints.save("result", result)
    again = checkpoints.load("result")
    assert repr(again) == repr(result)
    assert np.isfortran(again[0][0])
    assert all(array.flags.writeable for array in again[0])


def test_a_checkpoint_fetches_arrays_from_the_gpu(checkpoints, monkeypatch):
    class OnDevice:
        def get(self):
            return np.arange(3.0)

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnDevice))
    monkeypatch.setattr(backends, "_gpu", object)
    checkpoints.save("result", [OnDevice()])
    np.testing.assert_array_equal(checkpoints.load("result"), [[0, 1, 2]])


@pytest.mark.parametrize(
    "reference",
    [{"file": "../secret"}, {"dtype": "|O", "shape": [1], "order": "C"}],
    ids=["path", "objects"],
)
def test_a_checkpoint_refers_only_to_numbers_and_to_its_workdir(reference, checkpoints, tmp_path):
    def accepts(reference):
        data = json.dumps({"$aside": reference}).encode() + b"\n" + bytes(8)
        (tmp_path / "work/run/result").write_bytes(data + zlib.crc32(data).to_bytes(4))
        return checkpoints.has("result")

    (tmp_path / "secret").touch()
    assert accepts({"file": f"run/{PROBE}"})
    assert not accepts(reference)


def test_a_twin_that_finishes_first_does_not_disturb_a_fit(tmp_path, monkeypatch):
    go_out_of_core(monkeypatch)
    reads, midway, overtaken = counter(), threading.Event(), threading.Event()

    def pause():
        if next(reads) >= BLOCKS + 8:
            midway.set()
            assert overtaken.wait(60)

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(estimator("average", workdir=tmp_path).fit, *lazy_rows(pause))
        assert midway.wait(60)
        fast = estimator("average", workdir=tmp_path).fit(*lazy_rows())
        kept = leftovers(tmp_path)
        overtaken.set()
        assert_undisturbed(slow.result())
    assert_undisturbed(fast)
    assert kept
    assert not leftovers(tmp_path)


def test_a_fit_is_kept_until_it_is_saved(tmp_path, saves):
    model = estimator("fourier", workdir=tmp_path)

    def fit_then(action):
        with resumable(tmp_path):
            model.fit(*rows())
            action()

    saves.of(fit_then, interrupt, limit=1000)
    assert not saves.of(fit_then, int)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("method", SETTINGS)
def test_data_that_vanishes_during_a_fit_is_an_error(method, tmp_path, saves):
    def stored():
        group = zarr.create_group(tmp_path / "data.zarr")
        parts = zip("Xy", rows(), strict=True)
        return [group.create_array(n, data=v, chunks=(5000, *v.shape[1:])) for n, v in parts]

    model = estimator(method, workdir=tmp_path / "work")
    saves.limit, saves.then = 2, lambda: shutil.rmtree(tmp_path / "data.zarr")
    with pytest.raises(OSError, match=r"data\.zarr/[Xy] has vanished"):
        model.fit(*stored())
    saves.limit = None
    assert_undisturbed(model.fit(*stored()))


def test_data_that_changes_is_an_error_without_a_workdir_too(monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)  # small data is read only once
    monkeypatch.setattr("dask_dkrr.passes.holding.NARROW_BYTES", 0)
    X, y = lazy_rows()
    noisy = y.map_blocks(lambda block: block + np.random.default_rng().normal(size=block.shape))
    with pytest.raises(OSError, match="must have a seed"):
        estimator("fourier").fit(X, noisy)


def test_a_workdir_that_vanishes_is_an_error(tmp_path, saves):
    saves.limit, saves.then = 8, lambda: shutil.rmtree(tmp_path / "work", ignore_errors=True)
    with pytest.raises(OSError, match=r"workdir .* has vanished"):
        estimator("fourier", workdir=tmp_path / "work").fit(*lazy_rows())
