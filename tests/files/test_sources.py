"""Input that is spread over files, lies on a server, or spells things its own way."""

import functools
import gzip
import http.server
import logging
import resource
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import dkrr, refusal, run

from dask_dkrr import DKRR, load

GIVEN = "--method average --kernel matern32 --sigma 0.3 --lam 1e-6"
LINE = xr.Dataset(coords={"x": np.linspace(0, 1, 200)}).assign(t=lambda data: np.sin(6 * data.x))
TABLE, ONE = LINE.to_dataframe().reset_index(), pd.DataFrame({"x": [1.0]})
SECRET = "not-a-real-token"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_parts(parts):
    for name, part in parts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        part.to_parquet(name, index=False)


def converted(words):
    dkrr(f"convert {words} out.parquet")
    return pd.read_parquet("out.parquet")


@pytest.mark.parametrize("words", ["a.parquet", "'a.parquet/*'", "a.parquet/0.pq a.parquet/1.pq"])
def test_parquet_files_lose_no_column_and_no_digit(words):
    first = ONE.astype("f4").assign(kind=pd.Categorical(["a"]))
    write_parts({"a.parquet/0.pq": first, "a.parquet/1.pq": (ONE + 1.7e9).assign(kind="b", z=7)})
    expected = pd.DataFrame({"x": [1, 1700000001.0], "kind": ["a", "b"], "z": [np.nan, 7]})
    pd.testing.assert_frame_equal(converted(words), expected, check_exact=True)


def test_only_folders_inside_a_table_are_its_columns():
    root = "year=2020/a.parquet"
    write_parts({f"{root}/zip=01234/day=1/0.pq": ONE, f"{root}/zip=1234/day=2/0.pq": ONE})
    found = converted(root).to_dict("list")
    assert found == {"x": [1, 1], "zip": ["01234", "1234"], "day": [1, 2]}
    assert dkrr(f"convert {root}/zip=1234/day=2/0.pq one.csv")["variables"] == ["x"]
    assert dkrr(f"plan {root} --target x --features day")["rows"] == 2


def test_a_parquet_file_that_is_damaged_or_unlike_the_rest_is_named():
    write_parts({"a.parquet/0.pq": TABLE, "a.parquet/1.pq": TABLE.astype(str)})
    assert "disagree on a column" in refusal("convert a.parquet a.csv")
    whole = Path("a.parquet/0.pq").read_bytes()
    for damaged in whole[:-9], whole[:4] + bytes(200) + whole[204:]:
        Path("a.parquet/1.pq").write_bytes(damaged)
        assert "a.parquet/1.pq is" in refusal("convert a.parquet a.csv")


@pytest.mark.parametrize("words", ["'day*.nc'", "day2.nc day0.nc day1.nc"])
@pytest.mark.parametrize("scalar", [True, False])
def test_netcdf_files_join_along_their_coordinates(words, scalar):
    days = xr.DataArray([0.0, 1000, 2000], {"time": pd.date_range("2020", periods=3)})
    whole = LINE + days
    for day in range(3):
        packing = {
            "dtype": "i2",
            "scale_factor": 1e-4,
            "add_offset": 1e3 * day,
            "_FillValue": -32768,
        }
        whole.isel(time=day if scalar else [day]).to_netcdf(f"day{day}.nc", encoding={"t": packing})
    dkrr(f"convert {words} all.zarr")
    found = xr.open_zarr("all.zarr").transpose("x", "time")
    xr.testing.assert_allclose(found, whole, atol=1e-4, rtol=0)
    assert dkrr(f"plan {words} --target t")["rows"] == 600


def test_netcdf_tables_follow_each_other_if_their_units_agree():
    for number, units in enumerate(["K", "K", "degC"]):
        LINE.assign(t=LINE.t.assign_attrs(units=units)).to_netcdf(f"{number}.nc")
    assert len(converted("0.nc 1.nc")) == 400
    assert "'t' is in K and in degC" in refusal("convert '?.nc' all.csv")
    assert "no file or store at *.nc4" in refusal("convert '*.nc4' all.csv")
    TABLE.to_csv("a.csv")
    assert "can be joined" in refusal("convert 0.nc a.csv all.csv")


@pytest.mark.parametrize(
    ("offset", "time"), [("+0100", "11:00"), ("+05:30", "06:30"), ("Z", "12:00")]
)
def test_an_offset_may_follow_a_space(offset, time):
    Path("a.csv").write_text(f"y,time\n1,2024-07-01 12:00:00 {offset}\n")
    assert converted("a.csv").time[0] == pd.Timestamp(f"2024-07-01 {time}")


@pytest.mark.parametrize(
    ("zone", "hour"), [("UTC", 12), ("EST", 17), ("PDT", 19), ("CET", 11), ("Europe/London", 11)]
)
def test_a_zone_with_one_meaning_is_read(zone, hour):
    Path("a.csv").write_text(
        f"y,time\n1,2024-07-01 12:00:00 {zone}\n2,2024-07-02 12:00:00 {zone}\n"
    )
    assert converted("a.csv").time.dt.hour.tolist() == [hour] * 2
    Path("out.parquet").unlink()
    assert converted("a.csv --date-format '%Y-%m-%d %H:%M:%S %Z'").time[0].hour == hour


@pytest.mark.parametrize("zone", ["BST", "PST", "IST", "ast"])
def test_a_zone_with_several_meanings_is_named(zone):
    Path("a.csv").write_text(f"y,time\n1,2024-01-01 12:00:00 GMT\n2,2024-07-02 12:00:00 {zone}\n")
    for line in "convert a.csv a.parquet", "plan a.csv --target y":
        assert f"{zone}' in data row 2" in refusal(line)
    table = pd.read_csv("a.csv").assign(time=lambda t: t.time.str.replace(" GMT", ""))
    with pytest.raises(ValueError, match=zone):
        DKRR().fit(table[["time"]], table.y)


def test_names_match_in_any_case_unless_two_do():
    table = TABLE.assign(w=1, junk=2, zip=["01", "1"] * 100)
    table.rename(columns=str.upper).to_csv("upper.csv", index=False)
    table.to_csv("lower.csv", index=False)
    names = "--target t --features x,zip,junk --drop Junk --weights w --categories zip"
    fitted = dkrr(f"fit upper.csv {names} {GIVEN} --out m")
    assert (fitted["features"], fitted["categories"]) == (["X", "ZIP"], {"ZIP": ["01", "1"]})
    assert dkrr("score m lower.csv --weights W")["r2"] > 0.99
    dkrr("predict m lower.csv --where W --out p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv")["T"], TABLE.t, atol=0.02)
    assert list(converted("p.csv --variables X,T")) == ["x", "T"]
    TABLE.assign(Ab=1, aB=2).to_csv("both.csv")
    assert "differ only in case" in refusal("plan both.csv --target ab")


class Files(http.server.SimpleHTTPRequestHandler):
    """As a bucket's web address, it lists no folders; and it sends only whole files."""

    def send_head(self):
        if "private" in self.path and self.headers["Authorization"] != SECRET:
            return self.send_error(403)
        return super().send_head()

    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *words):
        pass


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(Files, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


WRITERS = {
    "2.zarr": functools.partial(LINE.to_zarr, zarr_format=2),
    "3.zarr": LINE.to_zarr,
    "nc": LINE.to_netcdf,
    "parquet": TABLE.to_parquet,
    "csv": TABLE.to_csv,
}


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("ending", WRITERS)
def test_web_addresses_are_read_with_options_that_stay_secret(web, ending, caplog):
    caplog.set_level(logging.DEBUG, "dask_dkrr")
    for name in "public", "private":
        WRITERS[ending](f"{name}.{ending}")
    np.testing.assert_allclose(converted(f"{web}/public.{ending}").t, TABLE.t)
    fit = f"fit {web}/private.{ending} --target t {GIVEN} --out m"
    assert "--storage-options" in refusal(fit)
    said = run(
        f"""{fit} --storage-options '{{"headers": {{"Authorization": "{SECRET}"}}}}'"""
    ).output
    assert load("m").score(TABLE, TABLE.t) > 0.99
    saved = b"".join(path.read_bytes() for path in Path("m").rglob("*") if path.is_file())
    assert SECRET not in f"{said} {caplog.text} {saved}"


def test_workers_read_what_came_from_the_web(web, client):
    LINE.to_netcdf("a.nc")
    assert dkrr(f"fit {web}/a.nc --target t {GIVEN} --out m")["n_samples"] == 200


def test_a_web_store_that_lists_no_arrays_is_refused(web):
    LINE.to_zarr("a.zarr", consolidated=False)
    assert "consolidate" in refusal(f"convert {web}/a.zarr a.csv")


@pytest.mark.parametrize("harm", [lambda raw: raw.replace(b"0.5", b"0.7"), lambda raw: raw[:-20]])
def test_a_damaged_gzip_file_is_named(harm):
    stored = gzip.compress(TABLE.to_csv(index=False).encode(), compresslevel=0)
    Path("a.csv.gz").write_bytes(harm(stored))
    assert "a.csv.gz is damaged" in refusal("convert a.csv.gz out.csv")


def test_damaged_zarr_metadata_is_named():
    LINE.to_zarr("a.zarr", consolidated=False)
    Path("a.zarr/zarr.json").write_text("{")
    assert "a.zarr is damaged" in refusal("convert a.zarr out.csv")


def test_malformed_storage_options_are_not_repeated():
    result = run(f"convert a.csv b.csv --storage-options {SECRET}")
    assert (result.exit_code, SECRET in result.output) == (2, False)


@pytest.mark.parametrize("command", ["fit a.csv --target t", "predict model a.csv"])
def test_a_workdir_inside_the_output_is_refused_at_once(command):
    assert "lies inside --out" in refusal(f"{command} --out new --workdir ./new/work")


@pytest.mark.parametrize("ending", ["zarr", "nc", "tif", "parquet", "csv"])
def test_output_that_finds_no_room_is_named(ending):
    noise = np.random.default_rng(0).random((200, 200))
    xr.DataArray(noise, {"y": range(200), "x": range(200)}, name="t").to_netcdf("a.nc")
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            "from dask_dkrr.cli import main; main()",
            "convert",
            "a.nc",
            f"b.{ending}",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)),
        capture_output=True,
        text=True,
    )
    assert f"no room left to write {Path.cwd() / 'b'}.{ending}" in done.stderr
    assert [path.name for path in Path().iterdir()] == ["a.nc"]
