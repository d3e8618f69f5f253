"""The commands work once the package is installed, away from its source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT / "dask_dkrr", folder / "dask_dkrr", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Package"]:
        run(*git, *step)
    return folder


@pytest.fixture(scope="module")
def site(repository, tmp_path_factory):
    """The package, installed from its wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, repository)
    return install(*folder.glob("*.whl"), folder / "site")


def install(requirement, site):
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    return site


def contents(site):
    paths = [*site.glob("bin/*"), *site.glob("dask_dkrr/**/*.*")]
    return {p.relative_to(site): p.read_bytes() for p in paths if "__pycache__" not in p.parts}


def test_git_installs_what_the_wheel_does(repository, site, tmp_path):
    installed = contents(install(f"git+{repository.as_uri()}", tmp_path / "site"))
    assert Path("bin/dkrr") in installed
    assert installed == contents(site)


def test_installed_commands_fit_and_predict(site, data_file, tmp_path):
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import dask_dkrr; print(dask_dkrr)", **away)

    table = pd.read_parquet(data_file("kin40k"))
    train, test = table[table.fold != 0], table[table.fold == 0]
    train.to_xarray().to_zarr(tmp_path / "train.zarr", consolidated=False)
    test.to_xarray().to_zarr(tmp_path / "test.zarr", consolidated=False)
    features = ",".join(f"x{j}" for j in range(8))
    fit = f"fit train.zarr --target y --features {features} --out model.zarr --method average"
    settings = "--kernel gaussian --sigma 2.5 --lam 1e-6 --partitions 36"
    run(site / "bin" / "dkrr", *fit.split(), *settings.split(), **away)
    run(site / "bin" / "dkrr", "predict", "model.zarr", "test.zarr", "--out", "out.zarr", **away)
    guess = xr.open_zarr(tmp_path / "out.zarr", consolidated=False).y.values
    assert np.sqrt(np.mean((guess - test.y) ** 2)) < 0.5 * train.y.std()
