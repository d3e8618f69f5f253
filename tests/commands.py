"""Running ``dkrr`` in this process, in the current folder."""

import json
import shlex
from pathlib import Path

from click.testing import CliRunner

from dask_dkrr.cli import main


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def dkrr(line):
    """What a command that must succeed prints as JSON."""
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(line):
    """The message of a command that must fail with one line, and write nothing."""
    before = sorted(Path().rglob("*"))
    result = run(line)
    assert result.exit_code == 1, result.output
    assert sorted(Path().rglob("*")) == before
    assert not result.stdout
    (message,) = [line for line in result.stderr.splitlines() if not line.startswith("Warning")]
    return message
