"""Data, workdir, models and predictions on an S3 server."""

import logging
import os
import uuid

import dask
import numpy as np
import pytest
import s3fs
import xarray as xr
import zarr
from commands import dkrr, run
from failures import PROBES, assert_undisturbed, counter, estimator, lazy_rows, rows
from moto.server import ThreadedMotoServer

from dask_dkrr import load
from dask_dkrr.storage import workspace
from dask_dkrr.storage.checkpoints import PROBE, Checkpoints
from dask_dkrr.storage.parts import write_part

KEY, SECRET = "not-a-real-key-id", "not-a-real-secret-key"
GIVEN = "--method cells --kernel matern32 --sigma 0.3 --lam 1e-5"


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("NO_PROXY", "127.0.0.1")
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture
def stored(bucket):
    X, y = (part[:1500] for part in rows())
    data = xr.Dataset({"a": ("row", X[:, 0]), "b": ("row", X[:, 1]), "y": ("row", y)})
    data.to_zarr(f"{bucket}/data.zarr", consolidated=False)
    return data


def names(s3, folder):
    return sorted(path.rsplit("/", 1)[-1] for path in s3.ls(folder))


def test_a_fit_and_a_prediction_with_everything_on_s3(s3, bucket, stored, monkeypatch, caplog):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    caplog.set_level(logging.INFO)
    work = f"--workdir {bucket}/work"
    facts = dkrr(
        f"fit {bucket}/data.zarr --target y --features a,b {GIVEN} {work} --out {bucket}/model"
    )
    dkrr(f"predict {bucket}/model {bucket}/data.zarr {work} --out {bucket}/out.zarr")
    dkrr(f"predict {bucket}/model {bucket}/data.zarr --out {bucket}/out.parquet")

    local = estimator("cells", lam=1e-5).fit(stored[["a", "b"]], stored.y)
    predicted = xr.open_zarr(f"{bucket}/out.zarr", consolidated=False).y
    np.testing.assert_allclose(predicted, local.predict(stored[["a", "b"]]), atol=1e-6)
    assert names(s3, bucket) == ["data.zarr", "model", "out.parquet", "out.zarr", "work"]
    assert [name[:6] for name in names(s3, f"{bucket}/work")] == ["model-"]
    everything = b"".join(s3.cat(bucket, recursive=True, on_error="omit").values())
    everything += f"{facts} {caplog.text}".encode()
    assert b"dask_dkrr" in everything
    assert KEY.encode() not in everything
    assert SECRET.encode() not in everything


@pytest.mark.parametrize("name", ["a.zarr", "a.parquet", "a.csv", "a.nc", "*.nc"])
def test_a_public_bucket_is_read_without_keys(s3, bucket, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xr.Dataset({"t": ("x", [3.0, 4.0])}, {"x": [1, 2]}).to_netcdf("a.nc")
    for ending in "zarr", "parquet", "csv":
        dkrr(f"convert a.nc a.{ending}")
    s3.put(f"{tmp_path}/", bucket, recursive=True, ACL="public-read")
    for key in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(key)
    s3fs.S3FileSystem.clear_instance_cache()
    assert run(f"convert {bucket}/{name} b.nc").exit_code == 1
    dkrr(f"convert {bucket}/{name} b.nc --storage-options anon=true")
    s3fs.S3FileSystem.clear_instance_cache()
    assert xr.load_dataset("b.nc").t.values.tolist() == [3, 4]


def test_a_fit_continues_from_s3(s3, bucket):
    reads, model = counter(), estimator("fourier", workdir=f"{bucket}/work")

    def fail_once():
        if next(reads) == 28:
            raise TimeoutError

    with pytest.raises(TimeoutError), dask.config.set(scheduler="sync"):
        model.fit(*lazy_rows(fail_once))
    assert_undisturbed(model.fit(*lazy_rows(fail_once)))
    assert next(reads) == 29 + 16 + 4
    assert not s3.find(bucket)


def test_a_prediction_cut_short_never_opens(s3, bucket, stored, monkeypatch):
    dkrr(f"fit {bucket}/data.zarr --target y --features a,b {GIVEN} --out {bucket}/model")
    line, opened = f"predict {bucket}/model {bucket}/data.zarr --out {bucket}/out.zarr", []
    copy = s3fs.S3FileSystem._copy

    async def copy_all_but_the_last(system, sources, *arguments, **options):
        if sources[0].count("/") == 2:
            raise TimeoutError("The store does not answer.")
        opened.append(sources)
        await copy(system, sources, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_copy", copy_all_but_the_last)
        patch.setattr(s3fs.S3FileSystem, "cachable", False)
        assert run(line).exit_code == 1
    assert len(opened) == 2
    with pytest.raises(FileNotFoundError):
        zarr.open_group(f"{bucket}/out.zarr", mode="r")
    dkrr(line)
    assert names(s3, f"{bucket}/out.zarr") == ["y", "zarr.json"]


def test_a_mark_that_cannot_be_deleted_exposes_no_finished_output(s3, bucket, stored, monkeypatch):
    async def refuse(*arguments, **options):
        return []  # S3 reports refusals in the body of a successful answer

    line = f"convert {bucket}/data.zarr {bucket}/out.zarr"
    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_bulk_delete", refuse)
        dkrr(line)
    assert ".unfinished" in names(s3, f"{bucket}/out.zarr")
    assert "already exists" in run(line).stderr


def test_a_checkpoint_is_written_and_read_without_listings(s3, bucket, monkeypatch):
    checkpoints, calls, call = Checkpoints(bucket, f"{bucket}/run"), [], s3fs.S3FileSystem._call_s3
    s3.pipe(f"{bucket}/run/{PROBE}", b"")
    part = write_part(f"{bucket}/model", np.ones(100))

    def counted(system, method, *arguments, **options):
        calls.append(method)
        return call(system, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    checkpoints.save("result", part)
    assert checkpoints.load("result") == part
    assert set(calls) == {"head_object", "put_object", "get_object"}


def test_a_vanished_bucket_is_an_error(s3, bucket, tmp_path):
    model, reads = estimator("fourier").fit(*rows()), counter()
    model.save(tmp_path / "model")

    def vanish():
        if next(reads) == 20:
            s3.rm(bucket, recursive=True)

    with pytest.raises(OSError, match="vanished"), dask.config.set(scheduler="sync"):
        estimator("fourier", workdir=f"{bucket}/work").fit(*lazy_rows(vanish))
    with pytest.raises(OSError, match="vanished"):
        model.save(f"{bucket}/model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(PROBES), model.predict(PROBES))


def test_a_url_that_reads_as_a_pattern_removes_nothing(s3, bucket, stored):
    s3.pipe(f"{bucket}/run1/notes", b"mine")
    result = run(f"convert {bucket}/data.zarr {bucket}/run[1]")
    assert s3.cat(f"{bucket}/run1/notes") == b"mine"
    assert "reads as a pattern" in result.stderr


@pytest.mark.parametrize(
    "url",
    [
        f"s3://{KEY}:{SECRET}@b/w",
        f"s3://b/w?X-Amz-Signature={SECRET}",
        f"https://{SECRET}@127.0.0.1/w",
    ],
)
def test_a_url_with_credentials_is_refused_and_not_repeated(s3, url):
    with pytest.raises(ValueError, match="holds credentials") as refusal:
        estimator("fourier", workdir=url).fit(*rows())
    assert SECRET not in str(refusal.value)
