"""A CSV file as people save it reads as the clean one does, or gets a message with the cause."""

import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import dkrr, refusal, run

from dask_dkrr import DKRR

CLEAN = """day,lon,depth,soil
2024-01-02,-1.5,12500,clay
2024-01-31,2.25,800,dark loam
2024-03-04,,1000,clay
2024-12-25,0.125,35,sablé
"""
EXPECTED = pd.DataFrame(
    {
        "day": np.array(["2024-01-02", "2024-01-31", "2024-03-04", "2024-12-25"], "M8[us]"),
        "lon": [-1.5, 2.25, np.nan, 0.125],
        "depth": [12500, 800, 1000, 35],
        "soil": ["clay", "dark loam", "clay", "sablé"],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def dates(spelling):
    return re.sub(r"\d{4}-\d\d-\d\d", lambda day: pd.Timestamp(day[0]).strftime(spelling), CLEAN)


def read(text, options="", name="table.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    dkrr(f"convert '{name}' table.parquet {options}")
    return pd.read_parquet("table.parquet")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("12500", "12.500"),
    "thousands spaces": EUROPEAN.replace("12500", "12\xa0500"),
    "thousands commas": CLEAN.replace("12500", '"12,500"'),
    "exponents": CLEAN.replace("-1.5", "-15E-1"),
    "a line of units": CLEAN.replace("soil\n", "soil\nUTC,degrees_east,m,\n"),
    "NetCDF's fill value": CLEAN.replace(",,", ",9.96921E+36,"),
    "minus sign": CLEAN.replace("-1.5", "−1.5"),
    "empty rows": CLEAN.replace("clay\n", "clay\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "title": "Survey of 2024, second leg\n\n" + CLEAN,
    "padded title": "Survey;;;\nShip;2;;\n;;;\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "comments": "# made today\n" + CLEAN.replace("loam\n", "loam\n# calm sea\n"),
    "commented header": "# " + CLEAN,
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    **{f"missing {m}": CLEAN.replace(",,", f",{m},") for m in ["NA", "n/a", "-", "#DIV/0!"]},
    **{f: dates(f) for f in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d %b %Y"]},
    "time zone": dates("%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_resavings_read_the_same(text):
    pd.testing.assert_frame_equal(read(text), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.encode("latin-1"), "--encoding latin-1"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.replace(",,", ",-999,"), "--missing=-999"),
        (CLEAN.replace(",,", ",-9999.00,"), "--missing=-9999 --missing=gap"),
        (CLEAN.replace(",,", ",1.0E20,"), "--missing=-1 --missing=1e+20"),
        (EUROPEAN.replace(";;", ";-99,90;"), "--missing=-99.9 --missing=35.000"),
        (CLEAN.replace(",", "~"), "--delimiter ~"),
        (dates("%y/%m/%d"), "--date-format %y/%m/%d"),
        (dates("%Y%m%d"), "--date-format %Y%m%d"),
        ("a,b,c,d\n" + CLEAN, "--skip-lines 1"),
    ],
    ids=lambda value: value if value[:2] == "--" else "",
)
def test_options_say_what_a_file_cannot(text, options):
    pd.testing.assert_frame_equal(read(text, options), EXPECTED, check_dtype=False)


def test_decimal_commas_in_every_column_under_a_title():
    found = read("Survey\nx;y\n1,5;2,5\n3,5;-1,5\n")
    assert found.to_dict("list") == {"x": [1.5, 3.5], "y": [2.5, -1.5]}


@pytest.mark.parametrize("name", ["it's [1].CSV", "table.csv.gz"])
def test_file_names(name):
    Path("it's 1.CSV").write_text("another,file\n1,2\n")
    text = gzip.compress(CLEAN.encode()) if name.endswith("gz") else CLEAN.encode()
    Path(name).write_bytes(text)
    dkrr(f'convert "{name}" table.parquet')
    pd.testing.assert_frame_equal(pd.read_parquet("table.parquet"), EXPECTED, check_dtype=False)


REFUSED = {
    "word among numbers": (CLEAN.replace("2.25", "about 2"), "'about 2' in data row 2"),
    "late word": (CLEAN + "2024-01-01,1,1,a\n" * 30000 + "2024-01-01,1,x,a", "data row 30,005"),
    "units in cells": (re.sub(r"(\d+),(?=[a-z])", r"\1 m,", CLEAN), "'12500 m'"),
    "underscores": (CLEAN.replace("2.25", "2_25"), "'2_25' in data row 2"),
    "two signs": (CLEAN.replace("2.25", "+-2"), "'+-2' in data row 2"),
    "brackets": (CLEAN.replace("-1.5", "(1.5)"), "'(1.5)'"),
    "word in the first row": (CLEAN.replace("-1.5", "west"), "'west' in data row 1"),
    "two files in one": (CLEAN * 2, "repeats the header"),
    "mixed marks": (EUROPEAN.replace("2,25", "2.25"), "'2.25'"),
    "thousands or decimals": ("x;depth\n1;1,250\n2;3,500\n", "--decimal"),
    "day or month": ("day,depth\n01/02/2024,1\n03/04/2024,2\n", "day or month"),
    "two-digit years": (dates("%d/%m/%y"), "--date-format"),
    "no such day": (CLEAN.replace("01-31", "02-31"), "'2024-02-31'"),
    "short row": (CLEAN.replace("2.25,", ""), "fewer than the header's 4"),
    "long row": (CLEAN.replace("2.25", "2,25"), "more than the header's 4"),
    "open quote": (CLEAN.replace("dark", '"dark'), "quote"),
    "total": ("soil,depth\nclay,1\nsand,2\nTotal,3\n", "sums up"),
    "no header": (CLEAN.split("\n", 1)[1], "Add a header"),
    "repeated name": (CLEAN.replace("lon", "depth"), "named 'depth'"),
    "spaces": ("lon depth\n1.5 2\n2.5 3\n", "--delimiter ' '"),
    "only a header": ("lon,depth\n", "no rows"),
    "empty": ("", "no rows"),
    "latin-1": (CLEAN.encode("latin-1"), "--encoding"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_is_wrong_or_ambiguous_is_named(text, cause):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert cause in refusal("fit table.csv --target depth --out model")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN.replace(",,", ",-9999,"), "--missing=-9999"),
        (CLEAN.replace(",,", ",-32768,"), "--missing=-32768"),
        (CLEAN.replace("clay", "Clay", 1), "'Clay' and 'clay'"),
        (CLEAN.replace("clay", "NA"), "--categories soil"),
        (SAME["title"], "Skipped 1 line"),
    ],
    ids=["sentinel", "least int16", "case", "NA", "title"],
)
@pytest.mark.filterwarnings("always")
def test_what_is_doubtful_gets_a_warning(text, warning):
    Path("table.csv").write_text(text)
    assert warning in run("plan table.csv --target depth").stderr


@pytest.mark.filterwarnings("always")
def test_the_remedy_for_a_mark_in_the_target_works_however_it_is_spelled():
    table = pd.DataFrame({"x": range(50), "y": np.linspace(0, 1, 50)})
    table.loc[7, "y"] = -9999
    table.to_csv("table.csv", index=False)
    fit = "fit table.csv --target y --kernel gaussian --sigma 9 --lam 1e-6 --out model"
    remedy = re.search(r"--missing=\S+", refusal(fit))[0]
    assert dkrr(f"{fit} {remedy}")["rows_dropped"] == {"y": 1}


def test_whole_numbers_stay_whole_beside_a_mark():
    assert read("x,n\n1,2\n3,-999\n", "--missing=-999.0").x.dtype == int


def test_a_column_that_is_not_used_may_hold_anything():
    Path("table.csv").write_text("x,note,y\n1,2,3\n2,3,4\n3,see above,5\n")
    assert dkrr("plan table.csv --target y --drop note")["features"] == ["x"]


def predicted(text):
    settings = {"method": "average", "kernel": "gaussian", "sigma": 1.0, "lam": 1.0}
    constant = DKRR(**settings).fit(pd.DataFrame({"x": [0.0, 1]}), pd.Series([-2.5] * 2, name="y"))
    constant.save("model")
    Path("table.csv").write_text(text)
    dkrr("predict model table.csv --out out.csv")
    return Path("out.csv").read_text()


def test_a_predicted_table_keeps_its_cells_and_its_dialect():
    text = 'x;zip;note\n0,50;01234;"a;""b""\nc"\nNA;1E5;31.01.24\n'
    assert predicted(text) == ('x;zip;note;y\n0,50;01234;"a;""b""\nc";-2,5\nNA;1E5;31.01.24;\n')


def test_text_never_becomes_a_formula():
    text = "x,=name\n-1,=1+1\n-1e-3,@SUM(A1)\n+2,-2+3\n3,-\n"
    assert predicted(text) == (
        "x,'=name,y\n-1,'=1+1,-2.5\n-1e-3,'@SUM(A1),-2.5\n+2,'-2+3,-2.5\n3,-,-2.5\n"
    )
    again = read(Path("out.csv").read_text(), "--categories =name")
    assert list(again["=name"]) == ["=1+1", "@SUM(A1)", "-2+3", "-"]
