"""The demo and the papers' example run as printed."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Run an example, and return what it printed."""

    def run(name, *options):
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path), *options])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_demo_predicts_terrain(example, tmp_path):
    error = re.search(r"Held-out RMSE.*: ([\d.]+) m", example("terrain.py"))[1]
    assert float(error) < 20
    assert (tmp_path / "terrain.png").exists()


def test_the_papers_example_draws_the_figures_in_the_manual(example, tmp_path):
    slopes = re.findall(r"slope (\S+) \(measured (\S+)\)", example("papers.py", "--quick"))
    assert len(slopes) == 2
    for bound, measured in slopes:  # the theorems bound the error from above, and not by much
        assert float(bound) - 0.25 < float(measured) < float(bound)
    shown = re.findall(r"figures/(\w+\.png)", (ROOT / "docs/theory.md").read_text("utf-8"))
    assert {path.name for path in tmp_path.iterdir()} == set(shown)


def test_the_api_reference_is_up_to_date():
    built = runpy.run_path(str(ROOT / "docs/build_api.py"))["reference"]()
    assert built == (ROOT / "docs/api.md").read_text("utf-8"), "run `make docs`"
