"""The commands give what the library gives, on every format."""

import itertools
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from commands import dkrr, refusal, run

from dask_dkrr import DKRR, load, shuffle_to_zarr
from dask_dkrr.cli import main
from dask_dkrr.files.formats import arrays, parquet
from dask_dkrr.files.formats.csv import reading

SETTINGS = {"method": "average", "kernel": "matern32", "sigma": 0.8, "lam": 1e-5}
GIVEN = " ".join(f"--{name} {value}" for name, value in SETTINGS.items())
FORMATS = ["zarr", "nc", "parquet", "csv"]

TABLE = pd.DataFrame(np.random.default_rng(0).uniform(size=(300, 2)), columns=["a", "b"])
TABLE["y"] = np.sin(3 * TABLE.a) + TABLE.b
GRID = xr.Dataset(coords={"b": np.linspace(0, 1, 5), "a": np.linspace(0, 1, 11).round(1)})
GRID["y"] = (GRID.b + np.sin(3 * GRID.a)).assign_attrs(units="K")
GRID["sea"] = GRID.b + GRID.a < 1


def write(data, path):
    kind = path.rsplit(".")[-1]
    if kind in ("csv", "parquet"):
        getattr(data, f"to_{kind}")(path, index=False)
        return
    data = data.to_xarray() if isinstance(data, pd.DataFrame) else data
    data.to_zarr(path, consolidated=False) if kind == "zarr" else data.to_netcdf(path)


def read(path):
    kind = path.rsplit(".")[-1]
    if kind in ("csv", "parquet"):
        return getattr(pd, f"read_{kind}")(path)
    return xr.load_dataset(path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_batches(monkeypatch):
    for module in arrays, reading, parquet:
        monkeypatch.setattr(module, "BATCH_ROWS", 2 if module is arrays else 64)


@pytest.fixture
def model():
    model = DKRR(**SETTINGS).fit(TABLE[["a", "b"]], TABLE.y)
    model.save("model")
    return model


@pytest.mark.parametrize("kind", FORMATS)
def test_fit_score_and_info_agree_with_the_library(kind, model):
    write(TABLE, f"table.{kind}")
    fitted = dkrr(f"fit table.{kind} --target y {GIVEN} --out new")
    assert (fitted["features"], fitted["n_samples"]) == (["a", "b"], 300)
    assert dkrr("info new") | {"out": "new"} == fitted
    np.testing.assert_allclose(load("new").predict(TABLE), model.predict(TABLE), atol=1e-6)
    assert dkrr(f"score new table.{kind}")["r2"] == pytest.approx(model.score(TABLE, TABLE.y))


@pytest.mark.parametrize("out", FORMATS)
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_predicted_table_is_the_input_with_a_last_column(kind, out, model, small_batches):
    table = TABLE.assign(code=[f"{i:05}" for i in range(300)], a=TABLE.a.where(TABLE.index != 7))
    table.to_parquet("t.parquet", row_group_size=20) if kind == "parquet" else write(table, "t.csv")
    assert dkrr(f"predict model t.{kind} --out out.{out}")["variables"] == ["y_predicted"]
    found = pd.read_csv("out.csv", dtype={"code": str}) if out == "csv" else read(f"out.{out}")
    if out != "zarr":  # which has no order
        assert list(found) == [*table, "y_predicted"]
    assert list(found.code.values) == list(table.code)
    np.testing.assert_allclose(found.y, table.y)
    np.testing.assert_allclose(found.y_predicted, model.predict(table), atol=1e-6)


@pytest.mark.parametrize("out", FORMATS)
@pytest.mark.parametrize("kind", ["zarr", "nc"])
def test_a_grid_is_fitted_on_its_coordinates_and_predicted(kind, out, small_batches):
    write(GRID, f"grid.{kind}")
    assert dkrr(f"fit grid.{kind} --target y {GIVEN} --out model")["features"] == ["b", "a"]
    dkrr(f"predict model grid.{kind} --std --where sea --out out.{out}")
    found = read(f"out.{out}")
    if isinstance(found, pd.DataFrame):
        assert list(found) == ["b", "a", "y", "y_std"]
    else:
        assert (found.y.dims, found.y.units) == (GRID.y.dims, "K")
    expected = load("model").predict(GRID.coords, return_std=True)
    for name, values in zip(["y", "y_std"], expected, strict=True):
        masked = values.where(GRID.sea).transpose("b", "a")
        np.testing.assert_allclose(np.ravel(found[name]), np.ravel(masked), atol=1e-6)


def test_a_grid_is_given_as_text(model):
    dkrr("predict model --grid b=0:1:0.25,a=0:1.05:0.1 --out out.zarr")
    xr.testing.assert_allclose(read("out.zarr").y, model.predict(GRID.coords).transpose("a", "b"))
    np.testing.assert_array_equal(read("out.zarr").a, GRID.a)


@pytest.mark.parametrize("out", FORMATS)
def test_commands_run_on_a_cluster(client, out, model):
    write(TABLE, "table.parquet")
    write(GRID, "grid.nc")
    dkrr(f"fit table.parquet --target y {GIVEN} --out new")
    dkrr(f"predict new grid.nc --out out.{out}")
    expected = np.ravel(model.predict(GRID[["y"]]))
    np.testing.assert_allclose(np.ravel(read(f"out.{out}").y), expected, atol=1e-6)


def test_a_large_csv_is_fitted_from_scratch_space(model, small_batches, monkeypatch):
    monkeypatch.setattr("dask_dkrr.storage.workspace.IN_MEMORY_BYTES", 5000)
    write(TABLE, "table.csv")
    dkrr(f"fit table.csv --target y {GIVEN} --workdir work --out new")
    np.testing.assert_allclose(load("new").predict(TABLE), model.predict(TABLE), atol=1e-6)
    assert not list(Path("work").rglob("*.parquet"))


def test_a_folder_of_parquet_files_keeps_its_order(model):
    Path("table.parquet").mkdir()
    for number in range(12):
        TABLE[25 * number : 25 * number + 25].to_parquet(f"table.parquet/part.{number}.parquet")
    dkrr("convert table.parquet out.csv")
    pd.testing.assert_frame_equal(read("out.csv"), TABLE)


def test_row_labels_are_not_features():
    shuffled = TABLE.sample(frac=1, random_state=0)
    shuffled.to_parquet("table.parquet")
    shuffled.to_csv("table.csv")
    for path in "table.parquet", "table.csv":
        assert dkrr(f"plan {path} --target y")["features"] == ["a", "b"]


def test_stores_of_unnamed_columns(model):
    X, y = TABLE[["a", "b"]].to_numpy(), TABLE.y.to_numpy()
    shuffle_to_zarr(X, y, "shuffled.zarr", rows_per_chunk=100)
    assert dkrr(f"fit shuffled.zarr --target y {GIVEN} --out parts")["n_samples"] == 300
    plain = zarr.create_group("plain.zarr")
    plain["X"], plain["y"] = X, y
    write(TABLE, "table.csv")
    dkrr(f"fit plain.zarr --target y {GIVEN} --out new")
    dkrr("predict new plain.zarr --out out.zarr")
    dkrr("predict new table.csv --features a,b --out out.csv")
    for found in read("out.zarr").y, read("out.csv").y_predicted:
        np.testing.assert_allclose(found, model.predict(TABLE), atol=1e-6)
    assert "--features" in refusal("predict new table.csv --out other.csv")


def test_features_may_have_other_names(model):
    write(TABLE.rename(columns={"a": "b", "b": "c", "y": "z"}), "table.csv")
    found = dkrr("score model table.csv --features b,c --target z")["r2"]
    assert found == pytest.approx(model.score(TABLE, TABLE.y))


def test_options_reach_the_estimator():
    table = TABLE.assign(z=TABLE.a, w=1 + TABLE.b, junk=1.0)
    write(table, "table.csv")
    dkrr(
        "fit table.csv --target y,z --drop junk --weights w --method average --kernel gaussian "
        "--sigma a=0.5,b=2 --lam 1e-4 --partitions 2 --n-basis 30 --no-fit-intercept --clip 0.5, "
        "--memory 1GB --random-state 3 --out model"
    )
    expected = DKRR("average", kernel="gaussian", sigma={"a": 0.5, "b": 2}, lam=1e-4, partitions=2)
    expected.set_params(n_basis=30, fit_intercept=False, clip=(0.5, None), memory="1GB")
    expected.set_params(random_state=3).fit(table[["a", "b"]], table[["y", "z"]], table.w)
    assert load("model").get_params() == expected.get_params()
    dkrr("predict model table.csv --out out.csv")
    found = read("out.csv")[["y_predicted", "z_predicted"]]
    np.testing.assert_allclose(found, expected.predict(table), atol=1e-6)


def test_unlabeled_rows_reach_the_estimator():
    write(TABLE[:200], "table.csv")
    write(TABLE[200:].drop(columns="y"), "more.csv")
    dkrr(f"fit table.csv --target y --unlabeled more.csv {GIVEN} --out model")
    X = TABLE[["a", "b"]]
    expected = DKRR(**SETTINGS).fit(X[:200], TABLE.y[:200], unlabeled=X[200:])
    np.testing.assert_allclose(load("model").predict(X), expected.predict(X), atol=1e-6)


def stations():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"lon": rng.uniform(170, 190, 200), "lat": rng.uniform(-5, 5, 200)})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 200), "D")
    table["zone"] = rng.choice(["01", "1", "NA"], 200)
    table["name"] = [f"station {i}" for i in range(200)]
    return table.assign(y=np.sin(table.lon / 5) + (table.zone == "01") + 2 * (table.zone == "NA"))


@pytest.mark.parametrize("kind", FORMATS)
def test_places_dates_categories_and_ids(kind):
    table = stations()
    write(table, "clean.csv")
    dkrr(f"convert clean.csv --categories zone table.{kind}")
    sigma = {"lon": 900, "lat": 900, "day": "400 days", "day_cycle": "200 days", "zone": 1}
    widths = ",".join(f"{name}={width}" for name, width in sigma.items())
    options = f"{GIVEN} --sigma '{widths}' --period 'day=1 year' --categories zone"
    fitted = dkrr(f"fit table.{kind} --target y {options} --out model")
    assert (fitted["sphere"], list(fitted["ignored"])) == (["lon", "lat"], ["name"])
    assert fitted["categories"] == {"zone": ["01", "1", "NA"]}

    X = table.drop(columns="y").astype({"zone": "category"})
    expected = DKRR(**SETTINGS | {"sigma": sigma}, period={"day": "1 year"}).fit(X, table.y)
    # Alone, these zones would be read as one number and a gap.
    new = table[:20].assign(lon=table.lon - 360).rename(columns={"lon": "longitude"})
    write(new, "new.csv")
    dkrr("predict model new.csv --out out.csv")
    np.testing.assert_allclose(read("out.csv").y_predicted, expected.predict(X[:20]), atol=1e-5)


def test_a_map_is_blank_far_from_the_data():
    write(stations(), "table.parquet")
    fit = f"fit table.parquet --target y --features lon,lat {GIVEN} --sigma 900"
    assert dkrr(f"{fit} --sphere none --out flat")["sphere"] is None
    dkrr(f"{fit} --sphere lon,lat --out model")
    dkrr("predict model --grid lat=0,lon=-180:180:90 --max-distance 500 --out map.nc")
    found = read("map.nc")
    assert list(found.y.sel(lat=0).notnull()) == [True, False, False, False, True]
    assert found.lon.units == "degrees_east"


def test_a_grid_of_dates():
    write(stations(), "table.parquet")
    dkrr(f"fit table.parquet --target y --features day {GIVEN} --sigma '9 days' --out model")
    dkrr("predict model --grid day=2024-02-01T06:00:2024-02-02T06:00:12h --out out.csv")
    days = pd.DataFrame({"day": pd.date_range("2024-02-01 06:00", periods=3, freq="12h")})
    assert list(read("out.csv").day) == list(days.day.astype(str))
    np.testing.assert_allclose(read("out.csv").y, load("model").predict(days))


@pytest.mark.parametrize("out", FORMATS)
def test_a_table_without_rows_gives_one(model, out):
    write(TABLE[:0], "table.parquet")
    dkrr(f"predict model table.parquet --out out.{out}")
    assert len(read(f"out.{out}").y_predicted) == 0


def test_every_parameter_has_an_option():
    for command in "fit", "plan":
        options = {option.name for option in main.commands[command].params}
        assert set(DKRR().get_params()) - options == {"per_target"}  # which only a fit can give


def test_a_text_target_is_classified():
    x = np.linspace(0, 1, 120)
    pd.DataFrame({"x": x, "kind": np.where(x < 0.4, "sand", "mud")}).to_csv("in.csv", index=False)
    run("fit in.csv --target kind --out classes")
    run("predict classes in.csv --out out.csv")
    found = pd.read_csv("out.csv")
    assert (found.kind_predicted == found.kind).mean() > 0.95
    assert found.probability_class_sand[0] > 0.9
    assert float(run("score classes in.csv").stdout.split("=")[1]) > 0.95


def test_plan_and_info_print_text(model):
    write(TABLE, "table.parquet")
    assert "peak memory" in run("plan table.parquet --target y").stdout
    assert "matern32" in run("info model").stdout


def test_convert_keeps_a_packed_grid_and_its_dates():
    grid = GRID.y.expand_dims(time=pd.date_range("2020-01-01", periods=3)).to_dataset().copy(True)
    grid.y[0, 0, 0] = np.nan
    grid.y.encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -99, "zlib": True}
    write(grid, "grid.nc")
    for step in "grid.nc grid.zarr", "grid.zarr again.nc", "again.nc rows.parquet":
        dkrr(f"convert {step}")
    xr.testing.assert_identical(read("again.nc"), read("grid.nc"))
    assert read("again.nc").y.encoding["dtype"] == "i2"
    expected = read("grid.nc").y.to_dataframe().reset_index()
    pd.testing.assert_frame_equal(read("rows.parquet"), expected)


def test_convert_keeps_calendars_bounds_and_unsigned_bytes():
    days = xr.date_range("2001-02-29", periods=3, calendar="360_day", use_cftime=True)
    data = xr.Dataset(coords={"time": ("time", days[:2], {"bounds": "limits"}), "height": 2.0})
    data["limits"] = ("time", "end"), [days[:2], days[1:]]
    data["level"] = "time", [200.0, np.nan]
    data["flag"], data["note"] = ("time", [True, False]), ("time", ["é", "two"])
    data.level.encoding = {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}
    data.time.encoding["units"] = "days since 2001-01-01"
    write(data, "data.nc")
    for step in "data.nc data.zarr", "data.zarr again.nc", "data.nc rows.csv --drop limits":
        dkrr(f"convert {step}")
    xr.testing.assert_identical(read("again.nc"), data)
    assert list(read("rows.csv").time) == ["2001-02-29 00:00:00", "2001-02-30 00:00:00"]


@pytest.mark.parametrize("kind", ["zarr", "nc"])
def test_whole_numbers_keep_every_digit_in_an_array(kind):
    write(pd.DataFrame({"id": [2**60 + 1, 3], "n": pd.array([1, None])}), "table.parquet")
    dkrr(f"convert table.parquet table.{kind}")
    assert read(f"table.{kind}").id.values.tolist() == [2**60 + 1, 3]
    np.testing.assert_array_equal(read(f"table.{kind}").n, [1, np.nan])


@pytest.mark.parametrize("column", [{"m/s": [1.0]}, {"lists": [[1, 2]]}])
def test_a_column_that_an_array_cannot_hold_is_named(column):
    write(pd.DataFrame(column), "table.parquet")
    assert repr(*column) in refusal("convert table.parquet table.zarr")


def test_a_damaged_store_gets_one_message_or_a_traceback(model):
    write(TABLE, "table.zarr")
    Path("table.zarr/a/c/0").write_bytes(b"junk")
    assert "table.zarr/a/c/0 is damaged" in refusal("predict model table.zarr --out out.zarr")
    with pytest.raises(OSError, match="damaged"):
        run("--traceback predict model table.zarr --out out.zarr")


def test_files_may_be_urls(model):
    write(TABLE, "table.csv")
    root = f"memory://{uuid.uuid4().hex}"
    steps = ["table.csv", *(f"{root}/table.{kind}" for kind in ("parquet", "zarr", "csv"))]
    for source, out in itertools.pairwise([*steps, "again.csv"]):
        dkrr(f"convert {source} {out}")
    pd.testing.assert_frame_equal(read("again.csv"), TABLE)


def test_a_terminated_command_leaves_nothing(model):
    words = ["predict", "model", "--grid", "a=0:1:0.0001,b=0:1:0.0001", "--out", "out.zarr"]
    code = "from dask_dkrr.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", code, *words]) as process:
        while process.poll() is None and not list(Path().glob("out.zarr*/y/c")):
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_times_that_are_not_dates(ferret_file):
    plan = f"plan {ferret_file('coads_climatology.cdf')} --target SST"
    assert "--no-decode-times" in refusal(plan)
    assert dkrr(f"{plan} --no-decode-times")["rows"] == 12 * 90 * 180


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit typo.zarr --target y --out new", "no file or store at typo.zarr"),
        ("fit table.zarr --target z --out new", "has no 'z'"),
        ("fit table.csv --target y --features a,c --out new", "has no 'c'"),
        ("fit table.csv --target y --drop c --out new", "has no 'c'"),
        ("fit table.csv --target y --drop a,b --out new", "no feature left"),
        ("fit table.csv --target y --features a,y --out new", "both a target and a feature"),
        ("fit table.csv --target y --kernel gauss --out new", "'gaussian'"),
        ("fit table.csv --target y --sigma a=1 --out new", "sigma"),
        ("fit table.csv --target y --out model", "--overwrite"),
        ("fit table.csv --target y --out table.zarr --overwrite", "not a model"),
        ("fit table.csv --target y --out table.csv/new", "not a folder"),
        ("fit model --target y --out new", "a model, not data"),
        ("fit table.zarr/a --target y --out new", "not a Zarr group"),
        ("fit text.parquet --target y --out new", "not a whole Parquet file"),
        ("fit text.nc --target y --out new", "text.nc"),
        ("predict typo table.csv --out new.csv", "no model at"),
        ("predict table.zarr model --out new.csv", "not a finished dask_dkrr model"),
        ("predict model table.csv --out table.csv", "already exists"),
        ("predict model table.csv --out new.xlsx", "no known format"),
        ("predict model table.csv --where sea --out new.csv", "has no 'sea'"),
        ("predict model table.csv --features a --out new.csv", "takes a, b"),
        ("predict model short.csv --out deep/new.csv", "no 'b'"),
        ("predict model --grid a=0:1:0.1 --out new.zarr", "no 'b'"),
        ("predict model --grid a=0:1:0,b=1 --out new.zarr", "START:STOP:STEP"),
        ("predict model --grid a=1:0:1,b=1 --out new.zarr", "START:STOP:STEP"),
        ("predict model infinite.zarr --out new.nc", "infinity"),
        ("score model short.csv", "has no 'y'"),
        ("convert table.csv table.zarr", "already exists"),
    ],
)
def test_a_mistake_gets_one_message_and_nothing_is_written(model, line, cause):
    write(TABLE, "table.csv")
    write(TABLE[["a"]], "short.csv")
    for name, table in {"table.zarr": TABLE, "infinite.zarr": TABLE.assign(a=np.inf)}.items():
        if name in line:
            write(table, name)
    for name in "text.parquet", "text.nc":
        Path(name).write_text("a,b\n1,2\n")
    assert cause in refusal(line)


def test_help_imports_nothing_heavy():
    code = """if True:
        import sys
        from dask_dkrr.cli import main
        for words in [[], *([name] for name in main.commands)]:
            main([*words, "--help"], standalone_mode=False)
        assert not {"numpy", "dask", "duckdb", "pyarrow", "fsspec"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
