"""The examples run as they are, and give sensible results."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
from matplotlib.image import imread
from sklearn.linear_model import LinearRegression

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, folder):
    command = [sys.executable, EXAMPLES / name, "--out", folder / "picture.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert imread(folder / "picture.png").std() > 0
    return done.stdout


def test_ship_tracks(tmp_path):
    printed = run("ship_tracks.py", tmp_path)
    covered, error, spread = map(float, re.findall(r"([\d.]+)(?:%| m)", printed))
    assert 20 < covered < 80
    assert error < 0.5 * spread


def test_table(tmp_path):
    printed = run("table.py", tmp_path)
    assert re.search(r"Left out:.*patient", printed)
    # These data are close to linear, so least squares is about the best that can be done.
    table = runpy.run_path(str(EXAMPLES / "table.py"))["patients"]().drop(columns="patient")
    table["sex"] = table.sex == "first"
    test = table.sample(frac=0.2, random_state=0)
    parts = (part.dropna() for part in (table.drop(test.index), test))
    train, test = ((part.drop(columns="progression"), part.progression) for part in parts)
    linear = LinearRegression().fit(*train).score(*test)
    assert float(printed.split()[-1]) > linear - 0.02


def test_filling_gaps_in_a_notebook(ferret_file, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRET_DATA", str(ferret_file("coads_climatology.cdf").parent))
    notebook = nbformat.read(EXAMPLES / "fill_gaps.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    shown = [output.get("data", {}) for output in outputs]
    assert sum("image/png" in data for data in shown) == 2
    assert any("Plan for 194,400 rows" in data.get("text/plain", "") for data in shown)
    assert any("DKRR fitted on" in data.get("text/html", "") for data in shown)
    assert not any("<progress" in data.get("text/html", "") for data in shown)
    january, same_place, *_ = re.findall(r"\d+\.\d+$", shown[-1]["text/plain"], re.MULTILINE)
    assert 22 < float(january) == float(same_place) < 27
