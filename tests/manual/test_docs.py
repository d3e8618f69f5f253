"""The manual's Python samples, and its blocks of ``dkrr`` commands, run as printed.

A sample that needs Slurm, S3 or a GPU is left out by an HTML comment just above it, which names
the test that covers it: ``<!-- Needs a GPU; covered by tests/linalg/test_gpu.py -->``.
"""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from commands import dkrr

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
SAMPLE = re.compile(
    r"(?:<!--((?:(?!-->).)*)-->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE
)
COMMANDS = re.compile(r"^```sh\n((?:dkrr .*\n)+)```", re.MULTILINE)


def commands(page):
    return COMMANDS.findall((ROOT / page).read_text("utf-8"))


def samples(page):
    """Each sample with the comment above it, padded so that a traceback has the page's lines."""
    text = (ROOT / page).read_text("utf-8")
    for found in SAMPLE.finditer(text):
        yield found[1], "\n" * text.count("\n", 0, found.start(2)) + found[2]


def runnable(page):
    return [code for comment, code in samples(page) if not comment]


def write_ocean(ferret_file):
    """January to March of COADS, with a mask of the sea."""
    coads = xr.open_dataset(ferret_file("coads_climatology.cdf"), decode_times=False)
    sst = coads.SST[:3].rename(TIME="time", COADSY="lat", COADSX="lon")
    relief = xr.open_dataset(ferret_file("etopo120.cdf")).ROSE
    ocean = xr.Dataset({"sst": sst, "ocean": (("lat", "lon"), relief.values < 0)})
    ocean["time"] = np.array(["2000-01-16", "2000-02-15", "2000-03-16"], "M8[s]")
    ocean.drop_encoding().chunk(time=1).to_zarr("ocean.zarr")


def assert_gaps_are_filled():
    ocean, filled = xr.load_dataset("ocean.zarr"), xr.load_dataset("filled.zarr").sst
    assert (filled.notnull() == ocean.sst.notnull() | ocean.ocean).all()
    xr.testing.assert_equal(filled.where(ocean.sst.notnull()), ocean.sst.astype(filled.dtype))
    assert -8 < filled.min() < filled.max() < 35


@pytest.mark.filterwarnings("ignore:Consolidated metadata")  # xarray's default, in Zarr 3
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_samples_run(page, ferret_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    codes, names = runnable(page), {}
    if any("ocean.zarr" in code for code in codes):
        write_ocean(ferret_file)
    for code in codes:
        exec(compile(code, ROOT / page, "exec"), names)
    if any("filled.zarr" in code for code in codes):
        assert_gaps_are_filled()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("block", sorted({block for page in PAGES for block in commands(page)}))
def test_commands_run(block, ferret_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ocean(ferret_file)
    *_, last = (dkrr(line.removeprefix("dkrr ")) for line in block.splitlines())
    error = xr.load_dataset(last["out"]).sst - xr.load_dataset("ocean.zarr").sst
    assert abs(error).mean() < 0.5


@pytest.mark.parametrize("page", PAGES)
def test_a_sample_that_is_not_run_names_its_test(page):
    for comment, code in samples(page):
        compile(code, page, "exec")
        if comment:
            tests = re.findall(r"tests/[\w/]+\.py", comment)
            assert tests, comment
            assert all((ROOT / test).exists() for test in tests), comment
