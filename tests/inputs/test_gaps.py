"""What NetCDF and Zarr mark as missing is a gap, and nothing else is."""

import os
import shutil
from pathlib import Path

import dask.array as da
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from commands import dkrr, refusal
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_dkrr import DKRR
from dask_dkrr.inputs.stored.netcdf3 import require_whole
from dask_dkrr.inputs.stored.packing import unpacked

X = np.linspace(0, 1, 400)
GIVEN = "--method average --kernel matern32 --sigma 0.3 --lam 1e-6"
OPENINGS = [xr.load_dataset, xr.open_dataset, xr.open_mfdataset]
pytestmark = pytest.mark.filterwarnings("ignore:.*multiple fill values", "ignore:Consolidated")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model():
    return DKRR("average", kernel="matern32", sigma=0.3, lam=1e-6)


def write_netcdf(path, stored, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", len(stored))
        file.createVariable("x", "f8", "x")[:] = np.linspace(0, 1, len(stored))
        # netCDF4 follows NetCDF's manual, in which bytes have no default fill, only if told so.
        fill = attrs.pop("_FillValue", False if stored.itemsize == 1 else None)
        variable = file.createVariable("t", stored.dtype, "x", fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = stored


@st.composite
def marked(draw):
    """Stored values and their attributes. The first is valid, and the rest crowd the marks."""
    kinds = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
    written = meant = np.dtype(draw(st.sampled_from(kinds)))
    attrs = {}
    if written.kind == "i" and draw(st.booleans()):
        attrs["_Unsigned"], meant = "true", np.dtype(f"u{written.itemsize}")
    if written.kind != "f" and draw(st.booleans()):
        kind = draw(st.sampled_from([np.float32, np.float64]))
        attrs["scale_factor"] = kind(draw(st.sampled_from([0.01, 0.37, 2, -0.5])))
        attrs["add_offset"] = kind(draw(st.sampled_from([0, 273.15, -1000])))
    reach = np.iinfo("i2" if meant.kind == "f" else meant)
    numbers = st.lists(
        st.integers(reach.min + 2, reach.max - 2), min_size=5, max_size=5, unique=True
    )
    *limits, fill, missing = draw(numbers)
    low, valid, high = sorted(limits)

    def stored(values):
        return np.array(values, meant).view(written)

    marks = {"valid_min": low, "valid_max": high, "valid_range": [low, high]}
    marks |= {"_FillValue": fill, "missing_value": missing}
    chosen = draw(st.sets(st.sampled_from(sorted(marks))))
    if "_Unsigned" in attrs and (missing > np.iinfo(written).max or "_FillValue" not in chosen):
        chosen.add("_FillValue")  # netCDF4 cannot read some of these without one
    attrs |= {key: stored(marks[key])[()] for key in chosen}
    near = [mark + step for mark in (low, high, fill, missing) for step in (-1, 0, 1)]
    default = np.array([netCDF4.default_fillvals[written.str[1:]]], written)
    return np.concatenate([stored([valid, reach.min, reach.max, *near]), default]), attrs


@settings(max_examples=300)
@given(marked(), st.sampled_from(OPENINGS), st.booleans())
def test_values_and_gaps_are_those_of_netcdf4(tmp_path_factory, variable, opening, decode):
    path = str(tmp_path_factory.mktemp("gaps") / "a.nc")
    write_netcdf(path, variable[0], **variable[1])
    with netCDF4.Dataset(path) as file:
        expected = file["t"][:].astype(float).filled(np.nan)
    with opening(path, mask_and_scale=decode) as data:
        np.testing.assert_allclose(unpacked(data.t), expected, rtol=1e-6, atol=1e-3)


PACKING = {"scale_factor": 0.01, "add_offset": 273.15}
STORED = (1500 + 100 * np.sin(6 * X)).astype("i2")
GAPS = np.arange(400) % 20 == 3
MARKINGS = [
    (32765, {"valid_range": np.array([0, 4000], "i2")}),
    (32765, {"valid_max": np.int16(4000), "_FillValue": np.int16(-1)}),
    (32765, {"valid_range": np.array([150, 400], "f4")}),  # unpacked, as some archives have it
    (-32767, {}),
]


@pytest.mark.parametrize(("mark", "attrs"), MARKINGS)
def test_gaps_are_neither_fitted_nor_converted(mark, attrs, no_compute):
    write_netcdf("a.nc", np.where(GAPS, mark, STORED).astype("i2"), **PACKING, **attrs)
    with xr.open_dataset("a.nc", chunks=100) as data:
        with no_compute():
            unpacked(data.t)
        assert model().fit(data.coords, data.t).n_samples_ == 380
    assert dkrr(f"fit a.nc --target t {GIVEN} --out m")["n_samples"] == 380
    for out, read in {
        "b.zarr": xr.open_zarr,
        "b.nc": xr.load_dataset,
        "b.csv": pd.read_csv,
    }.items():
        dkrr(f"convert a.nc {out}")
        np.testing.assert_allclose(read(out).t, np.where(GAPS, np.nan, STORED / 100 + 273.15))


@pytest.mark.parametrize(("mark", "attrs"), MARKINGS)
@pytest.mark.parametrize(
    "change", [lambda t: t - 273.15, lambda t: t.where(t.x >= 0), lambda t: t.astype("f4")]
)
def test_gaps_that_lost_their_encoding_are_warned_of(mark, attrs, change):
    write_netcdf("a.nc", np.where(GAPS, mark, STORED).astype("i2"), **PACKING, **attrs)
    t = change(xr.load_dataset("a.nc").t)
    with pytest.warns(UserWarning, match="again and again"):
        model().fit(t.coords, t)


def test_a_netcdf4_variable_keeps_its_mask():
    write_netcdf("a.nc", np.where(GAPS, -32767, STORED).astype("i2"), **PACKING)
    with netCDF4.Dataset("a.nc") as file:
        assert model().fit(X[:, None], file["t"]).n_samples_ == 380


def test_whole_numbers_without_gaps_are_converted_exactly():
    write_netcdf("a.nc", np.array([2**60 + 1, 3]))
    dkrr("convert a.nc a.parquet")
    assert pd.read_parquet("a.parquet").t.tolist() == [2**60 + 1, 3]


@pytest.mark.parametrize("opening", OPENINGS)
def test_limits_do_not_apply_to_converted_values(opening):
    write_netcdf("a.nc", STORED / 100 + 273, valid_range=[200.0, 350.0])
    with opening("a.nc") as data:
        celsius = (data.t - 273).assign_attrs(data.t.attrs)
        np.testing.assert_allclose(unpacked(celsius), STORED / 100)
        data["t"] -= 273
        np.testing.assert_allclose(unpacked(data.t), STORED / 100)


def test_limits_do_not_apply_to_a_file_with_another_packing():
    for name, offset in {"a.nc": 0.0, "b.nc": 1000.0}.items():
        limits = np.array([0, 4000], "i2")
        write_netcdf(name, STORED, scale_factor=0.01, add_offset=offset, valid_range=limits)
    joined = xr.concat([xr.load_dataset(name).t for name in ("a.nc", "b.nc")], "day")
    assert unpacked(joined).notnull().all()


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["x"]])
def test_a_netcdf3_file_that_is_cut_short_is_refused(kind, unlimited):
    data = xr.Dataset(
        {"odd": ("x", STORED[:399]), "t": ("x", X[:399])}, {"x": X[:399]}, {"a": "bcd"}
    )
    data.to_netcdf("a.nc", format=kind, engine="netcdf4", unlimited_dims=unlimited)
    assert dkrr(f"fit a.nc --target t {GIVEN} --out m")["n_samples"] == 399
    os.truncate("a.nc", os.path.getsize("a.nc") - 1)
    assert "a.nc is cut short" in refusal("convert a.nc a.csv")
    with xr.open_dataset("a.nc") as cut, pytest.raises(ValueError, match="cut short"):
        model().fit(cut.coords, cut.t)
    os.truncate("a.nc", 30)
    with pytest.raises(ValueError, match="cut short"):
        require_whole("a.nc")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_array_without_dimension_names_leaves_the_rest_decoded(zarr_format):
    data = xr.Dataset({"x": ("row", X), "t": ("row", np.where(GAPS, np.nan, 288 + X))})
    encoding = {"t": PACKING | {"dtype": "i2", "_FillValue": 32767}}
    data.to_zarr("a.zarr", zarr_format=zarr_format, encoding=encoding)
    group = zarr.open_group("a.zarr", use_consolidated=False)
    group.create_array("fold", data=np.arange(400) % 5)
    group.create_array("other", data=np.arange(7))
    dkrr("convert a.zarr a.csv --drop other")
    found = pd.read_csv("a.csv")
    np.testing.assert_allclose(found.t, data.t, atol=0.006)
    np.testing.assert_array_equal(found.fold, np.arange(400) % 5)


def test_zeros_are_data_under_the_default_fill_value_of_zarr_2():
    group, rain = zarr.create_group("a.zarr", zarr_format=2), np.maximum(np.sin(12 * X), 0)
    for name, values in {"x": X, "rain": rain}.items():
        group.create_array(name, data=values, chunks=(20,), attributes={"_ARRAY_DIMENSIONS": ["x"]})
    assert group["rain"].nchunks_initialized < 20
    assert dkrr(f"fit a.zarr --target rain {GIVEN} --out m")["n_samples"] == 400
    raw, masked = (xr.open_zarr("a.zarr", consolidated=False, mask_and_scale=m) for m in (0, 1))
    assert model().fit(raw.coords, raw.rain).n_samples_ == 400
    with pytest.raises(ValueError, match=r"fill value.*mask_and_scale=False"):
        model().fit(masked.coords, masked.rain)


READERS = {
    "zarr": lambda name: zarr.open_array(Path.cwd() / "a.zarr" / name, mode="r"),
    "dask": lambda name: da.from_zarr(f"{Path.cwd()}/a.zarr/{name}")[:400],
    "xarray": lambda name: xr.open_zarr(Path.cwd() / "a.zarr", consolidated=False)[name],
    "unchunked": lambda name: xr.open_zarr(Path.cwd() / "a.zarr", consolidated=False, chunks=None)[
        name
    ],
}


def store(dtype="f8", written=400, **options):
    group = zarr.create_group("a.zarr")
    group.create_array("X", data=X[:, None], chunks=(100, 1), dimension_names=["row", "column"])
    t = group.create_array(
        "t", shape=400, dtype=dtype, chunks=(100,), dimension_names=["row"], **options
    )
    t[:written] = STORED[:written]
    return t


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("dtype", "fill"), [("i2", 255), ("f8", 0)])
def test_an_unwritten_chunk_is_not_fitted_as_its_fill_value(reader, dtype, fill):
    store(dtype, 300, fill_value=fill)
    with pytest.raises(ValueError, match=r"t/c/3 is not stored.*fill value"):
        model().fit(READERS[reader]("X"), READERS[reader]("t"))
    assert "t/c/3 is not stored" in refusal(f"fit a.zarr --target t {GIVEN} --out m")


def test_an_unwritten_chunk_is_a_gap_once_its_fill_value_is_masked():
    t, rows = store("i2", 300, fill_value=255), READERS["xarray"]("X")
    lazy = READERS["xarray"]("t")
    assert model().fit(rows, lazy.where(lazy != 255)).n_samples_ == 300
    t.attrs["missing_value"] = 255
    assert model().fit(rows, READERS["xarray"]("t")).n_samples_ == 300
    assert dkrr(f"fit a.zarr --target t {GIVEN} --out m")["n_samples"] == 300


@pytest.mark.parametrize("reader", READERS)
def test_a_lazy_prediction_names_a_damaged_chunk_and_a_vanished_array(reader):
    store()
    guess = model().fit(X[:, None], X).predict(READERS[reader]("X"))
    Path("a.zarr/X/c/2/0").write_bytes(b"junk")
    with pytest.raises(OSError, match=r"a\.zarr/X/c/2/0 is damaged"):
        guess.compute()
    shutil.rmtree("a.zarr")
    with pytest.raises(FileNotFoundError, match=r"a\.zarr/X has vanished"):
        guess.compute()


@pytest.mark.parametrize("reader", READERS)
def test_workers_check_what_they_read(reader, client):
    store("i2", 300, fill_value=255)
    with pytest.raises(ValueError, match="is not stored"):
        model().fit(X[:, None], READERS[reader]("t"))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("dtype", "codecs"),
    [("M8[s]", {"filters": [numcodecs.Pickle()]}), (str, {"compressors": numcodecs.Pickle()})],
)
def test_pickled_chunks_are_never_decoded(reader, dtype, codecs, monkeypatch):
    """Zarr itself refuses that codec for numbers, but not for dates or text."""
    group, notes = zarr.create_group("a.zarr", zarr_format=2), {"_ARRAY_DIMENSIONS": ["row"]}
    t = group.create_array("t", shape=400, dtype=dtype, attributes=notes, **codecs)
    t[:] = np.arange(400).astype(dtype)
    monkeypatch.setattr(numcodecs.pickles, "ALLOW_UNSAFE_PICKLE_DECODE", True, raising=False)
    opened = READERS[reader]("t")
    monkeypatch.setattr(numcodecs.Pickle, "decode", lambda *_: pytest.fail("decoded"))
    with pytest.raises(ValueError, match="encoded with pickle"):
        model().fit(opened, X)
    assert "encoded with pickle" in refusal("convert a.zarr a.csv")


@pytest.mark.parametrize("opening", [xr.open_dataset, xr.open_mfdataset])
def test_a_damaged_netcdf_file_is_named(opening):
    data = xr.Dataset({"t": ("x", np.sin(X))}, {"x": X})
    data.to_netcdf("a.nc", encoding={"t": {"fletcher32": True}})
    whole = Path("a.nc").read_bytes()
    Path("a.nc").write_bytes(whole.replace(data.t.values[5].tobytes(), bytes(8)))
    for line in f"fit a.nc --target t {GIVEN} --out m", "convert a.nc a.csv", "convert a.nc b.nc":
        assert "a.nc is damaged" in refusal(line)
    with opening("a.nc") as data, pytest.raises(OSError, match=r"a\.nc is damaged"):
        model().fit(data.coords, data.t)


def test_a_later_file_that_is_cut_short_is_refused():
    for name, x in {"a.nc": X, "b.nc": X + 2}.items():
        xr.Dataset(coords={"x": x}).assign(t=("x", X)).to_netcdf(name, format="NETCDF3_CLASSIC")
    os.truncate("b.nc", os.path.getsize("b.nc") - 80)
    assert "b.nc is cut short" in refusal("convert a.nc b.nc a.csv")
    with xr.open_mfdataset("?.nc") as data, pytest.raises(ValueError, match=r"b\.nc is cut short"):
        model().fit(data.coords, data.t)
