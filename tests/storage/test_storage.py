"""Saving and loading: nothing is lost, nothing is half written, nothing damaged is trusted."""

import datetime
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import uuid
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import zarr

from dask_dkrr import DKRR, load
from dask_dkrr.core.record import record
from dask_dkrr.storage import codec, folders, workspace
from dask_dkrr.storage.parts import DamagedModelError, Stored, checksum, write_part
from dask_dkrr.storage.saved.models import load_model, save_model

SETTINGS = {"method": "average", "kernel": "gaussian", "sigma": 0.7, "lam": 1e-4, "partitions": 4}
X = np.random.default_rng(0).uniform(size=(400, 2))
Y = np.sin(4 * X).sum(axis=1)


def fitted(y=Y, **settings):
    return DKRR(**SETTINGS | settings).fit(X, y)


def quadratic(A, B):
    return (1 + A @ B.T) ** 2


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same(model, other):
    np.testing.assert_allclose(model.predict(X), other.predict(X), atol=1e-10)


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Fits a model whose parts stay on disk, under ``tmp_path / "work"``."""
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)

    def fit(**settings):
        model = fitted(workdir=tmp_path / "work", **settings)
        assert list((tmp_path / "work").glob("model-*/part-*"))
        return model

    return fit


def test_a_loaded_model_is_the_same_model(model, saved):
    again = load(saved)
    np.testing.assert_array_equal(again.predict(X, True), model.predict(X, True))
    assert again.get_params() == model.get_params()
    assert again.report_ == model.report_


def test_the_seed_drawn_from_a_random_state_is_saved(tmp_path):
    model = fitted(random_state=np.random.RandomState(0))
    first = model.predict(X)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert isinstance(again.random_state, int)
    np.testing.assert_array_equal(again.fit(X, Y).predict(X), first)
    assert not np.array_equal(model.fit(X, Y).predict(X), first)


def test_a_model_is_a_zarr_group_of_json_and_numbers(saved):
    group = zarr.open_group(saved, mode="r")
    assert group.attrs["format_version"] == 2
    arrays = [node for _, node in group.members(max_depth=None) if isinstance(node, zarr.Array)]
    assert {array.dtype.kind for array in arrays} <= set("biufc")
    raw = sum(len(data) for path, data in contents(saved).items() if path.name != "zarr.json")
    assert raw == sum(array.nbytes for array in arrays) > 0


def test_a_model_is_saved_to_a_url(model):
    url = f"memory://{uuid.uuid4().hex}/model"
    fitted(-Y).save(url)
    model.save(url, overwrite=True)
    assert_same(load(url), model)


def test_a_model_is_replaced_only_when_asked(saved):
    other, before = fitted(-Y), contents(saved)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        other.save(saved)
    assert contents(saved) == before
    (saved / "notes.txt").write_text("mine")
    other.save(saved, overwrite=True)
    assert_same(load(saved), other)
    assert len(contents(saved)) == len(before) + 1


@pytest.mark.parametrize("path", ["notes.txt", "notes.txt/model", ".", "data.zarr", "list"])
def test_nothing_but_a_model_is_replaced(model, tmp_path, path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.create_group(tmp_path / "data.zarr").create_array("a", data=Y)
    (tmp_path / "list").mkdir()
    (tmp_path / "list" / "zarr.json").write_text("[]")
    before = contents(tmp_path)
    with pytest.raises(OSError, match="Choose another path"):
        model.save(tmp_path / path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_failed_save_changes_nothing(saved, tmp_path):
    part = write_part(str(tmp_path / "work"), Y)
    before = sorted(tmp_path.rglob("*"))
    for path in saved, tmp_path / "new" / "model":
        with pytest.raises(TypeError, match="cannot be stored"):
            save_model(path, [part, object()], overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_an_interrupt_after_the_last_write_keeps_the_new_model(saved, monkeypatch):
    other, write = fitted(-Y), folders.write_file

    def interrupted(url, *pieces):
        write(url, *pieces)
        if url.endswith("model/zarr.json"):
            raise KeyboardInterrupt

    monkeypatch.setattr(folders, "write_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        other.save(saved, overwrite=True)
    assert_same(load(saved), other)


KILLED_SAVES = """
import itertools, os, shutil, signal, sys
import numpy as np
from dask_dkrr.storage.saved.models import save_model

root, old = sys.argv[1:]
for step in itertools.count():
    path = f"{root}/{step}/model"
    shutil.copytree(old, path) if old else os.makedirs(f"{root}/{step}")
    if not os.fork():
        changes = itertools.count()
        def kill(event, _):
            if event in ("os.rename", "os.link", "os.remove", "os.rmdir") and next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        save_model(path, np.full(100, 2.0), overwrite=True)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


@pytest.mark.skipif(not hasattr(os, "fork") or not hasattr(signal, "SIGKILL"), reason="needs fork")
@pytest.mark.parametrize("replacing", [False, True])
def test_a_save_killed_at_any_step_leaves_a_whole_model_or_none(tmp_path, replacing):
    save_model(tmp_path / "old", np.full(100, 1.0), False)
    old = tmp_path / "old" if replacing else ""
    subprocess.run([sys.executable, "-c", KILLED_SAVES, tmp_path / "runs", old], check=True)
    paths = [run / "model" for run in (tmp_path / "runs").iterdir()]
    found = Counter(load_model(path, None).mean() if path.exists() else None for path in paths)
    assert set(found) == {1.0 if replacing else None, 2.0}
    assert len(paths) > 4
    for path in paths:  # the next save clears away what the killed one left in the model
        save_model(path, Y, overwrite=True)
        assert len(list(path.iterdir())) == 2


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [os.remove, flip_a_bit, lambda path: os.truncate(path, 8)])
def test_every_missing_or_damaged_chunk_is_refused(large, tmp_path, harm):
    large().save(tmp_path / "model")
    chunks = {p: d for p, d in contents(tmp_path / "model").items() if p.name != "zarr.json"}
    assert len(chunks) > 2
    for path, data in chunks.items():
        harm(path)
        with pytest.raises(DamagedModelError, match=r"part-.*array\d.*Copy it again"):
            load(tmp_path / "model")
        path.write_bytes(data)


def test_a_missing_chunk_of_zeros_is_refused(tmp_path):
    save_model(tmp_path / "model", np.zeros(100), False)
    next(tmp_path.glob("model/part-*/array0/c/0")).unlink()
    with pytest.raises(DamagedModelError, match="missing"):
        load_model(tmp_path / "model", None)


@pytest.mark.parametrize("text", ["", "[]", "{}"])
def test_damaged_metadata_is_refused(saved, text):
    for path in saved.rglob("zarr.json"):
        data = path.read_bytes()
        path.write_text(text)
        with pytest.raises(ValueError, match=r"damaged|not a finished"):
            load(saved)
        path.write_bytes(data)


def test_a_changed_setting_is_refused(saved):
    path = next(saved.glob("part-*/zarr.json"))
    path.write_text(path.read_text().replace("0.7", "0.6"))
    with pytest.raises(DamagedModelError, match="has changed"):
        load(saved)


def test_a_newer_format_is_refused(saved):
    zarr.open_group(saved).attrs.put({"format": "dask_dkrr", "format_version": 3})
    with pytest.raises(ValueError, match="Upgrade dask_dkrr"):
        load(saved)


def test_a_wrong_path_is_named_and_not_created(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no model at .*typo"):
        load(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_a_large_model_saved_elsewhere_needs_only_its_new_folder(large, model, tmp_path):
    large().save(tmp_path / "first")
    shutil.rmtree(tmp_path / "work")
    load(tmp_path / "first").save(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    (tmp_path / "second").rename(tmp_path / "moved")
    assert_same(load(tmp_path / "moved"), model)


@pytest.mark.parametrize("name", ["model", "link"])
def test_a_large_model_is_saved_over_itself(large, model, tmp_path, name):
    large().save(tmp_path / "model")
    (tmp_path / "link").symlink_to(tmp_path / "model")
    again, files = load(tmp_path / "model"), len(contents(tmp_path / "model"))
    again.save(tmp_path / name, overwrite=True)
    assert_same(again, model)
    assert_same(load(tmp_path / "model"), model)
    assert len(contents(tmp_path / "model")) == files


def test_a_model_that_lost_its_parts_cannot_destroy_their_successor(large, model, tmp_path):
    large(y=-Y).save(tmp_path / "model")
    stale = load(tmp_path / "model")
    model.save(tmp_path / "model", overwrite=True)
    with pytest.raises(DamagedModelError, match="moved or replaced"):
        stale.save(tmp_path / "model", overwrite=True)
    assert_same(load(tmp_path / "model"), model)


def test_parts_within_parts_are_copied_and_kept(tmp_path):
    work = str(tmp_path / "work")
    save_model(tmp_path / "model", [write_part(work, [write_part(work, Y)])], False)
    shutil.rmtree(work)
    save_model(tmp_path / "model", load_model(tmp_path / "model", None), True)
    (outer,) = load_model(tmp_path / "model", None)
    assert isinstance(outer, Stored)
    np.testing.assert_array_equal(outer.load()[0].load(), Y)


def test_a_callable_kernel_is_passed_again(large, tmp_path):
    model = large(kernel=quadratic, sigma="auto")
    model.save(tmp_path / "model")
    assert not any(b"quadratic" in data for data in contents(tmp_path / "model").values())
    for wrong in None, "gaussian":
        with pytest.raises(ValueError, match="callable"):
            load(tmp_path / "model", kernel=wrong)
    assert_same(load(tmp_path / "model", kernel=quadratic), model)


@pytest.mark.parametrize("n_basis", ["auto", 30])
@pytest.mark.parametrize("width", [0.02, 3.0])
def test_another_callable_kernel_is_refused(width, n_basis, tmp_path, monkeypatch):
    def gaussian(width):
        return lambda A, B: np.exp(-np.square((A[:, None] - B) / width).sum(axis=2))

    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    model = fitted(kernel=gaussian(width), sigma="auto", n_basis=n_basis)
    model.save(tmp_path / "model")
    for wrong in quadratic, gaussian(1.1 * width):
        with pytest.raises(ValueError, match="not the one that the model was fitted with"):
            load(tmp_path / "model", kernel=wrong)
    assert_same(load(tmp_path / "model", kernel=gaussian(width * (1 + 1e-15))), model)


def test_a_zarr_2_array_in_a_model_is_never_decoded(saved, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    array = next(saved.glob("part-*/array0"))
    shutil.rmtree(array)
    zarr.create_array(array, shape=(1,), dtype=float, zarr_format=2, compressors=None)
    metadata = json.loads((array / ".zarray").read_text()) | {"filters": [{"id": "pickle"}]}
    (array / ".zarray").write_text(json.dumps(metadata))
    (array / "0").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(DamagedModelError):
        load(saved)
    assert not (tmp_path / "ran").exists()


def test_other_codecs_are_refused(saved):
    array = next(saved.glob("part-*/array0"))
    zarr.create_array(array, data=zarr.open_array(array)[...], overwrite=True)  # with zstd
    with pytest.raises(DamagedModelError, match="array0 does not hold plain numbers"):
        load(saved)


@pytest.mark.parametrize("reference", ["model", "part", "array"])
def test_no_path_leaves_the_model(reference, tmp_path):
    outside = write_part(str(tmp_path), Y)
    (array,) = zarr.open_group(outside.url).attrs["record"].values()
    save_model(tmp_path / "model", 0, False)
    if reference == "model":
        zarr.open_group(tmp_path / "model").attrs["model"] = f"../{outside.name}"
    else:
        asides = {
            "part": {"part": f"../{outside.name}", "nbytes": 0},
            "array": array | {"array": f"../../{outside.name}/array0"},
        }
        planted = {"$aside": asides[reference]}
        top = zarr.open_group(next(tmp_path.glob("model/part-*")))
        top.attrs.put({"record": planted, "crc32": checksum(planted)})
    with pytest.raises(DamagedModelError, match="is not the name of"):
        load_model(tmp_path / "model", None)


def test_a_model_cannot_choose_a_workdir(saved, tmp_path):
    planted = load_model(saved, None)
    planted["params"]["workdir"] = str(tmp_path)
    save_model(saved, planted, True)
    assert load(saved).workdir is None


def test_a_kernel_that_would_be_ignored_is_refused(saved):
    with pytest.raises(ValueError, match="Leave it out"):
        load(saved, kernel=quadratic)


def test_damage_found_by_a_worker_reaches_the_user(client, tmp_path):
    part = write_part(str(tmp_path), Y)
    np.testing.assert_array_equal(client.submit(part.load, pure=False).result(), Y)
    flip_a_bit(next(tmp_path.glob("part-*/array0/c/0")))
    with pytest.raises(DamagedModelError, match="fails its checksum") as caught:
        client.submit(part.load, pure=False).result()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def through_json(value):
    text = json.dumps(codec.encode(value, pytest.fail), allow_nan=False)
    return codec.decode(json.loads(text), pytest.fail)


@pytest.mark.parametrize(
    "value",
    [
        {"$record": "a name", 3: (-np.inf, None, [True])},
        np.array([[1 + 2j]], "c8"),
        np.array([0.1, np.nan], "f4"),
        np.empty((0, 3)),
        np.array(["é"] * 100),
        np.array(["a", 1] * 100, object),
        np.arange(100).astype("M8[ns]"),
        np.timedelta64(3, "ns"),
        np.bytes_(b"\xff"),
    ],
    ids=lambda value: str(getattr(value, "dtype", "dict")),
)
def test_values_keep_their_type(value):
    assert repr(through_json(value)) == repr(value)


def test_widths_as_users_give_them_are_stored():
    assert through_json(pd.Series({"a": 1.0, "b": 2.0})) == {"a": 1.0, "b": 2.0}
    for duration in pd.Timedelta(1_000_000_001), datetime.timedelta(days=3):
        assert pd.Timedelta(through_json(duration)) == duration


def test_a_tag_belongs_to_one_record():
    with pytest.raises(ValueError, match="'expansion' belongs to"):
        record("expansion")(type("Rival", (), {}))
