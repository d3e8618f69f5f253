import io
import time

import dask
import pytest

from dask_dkrr.execution import progress
from dask_dkrr.execution.resources import Resources


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(params=["threads", "distributed"])
def run(request, monkeypatch):
    """Computes a chain of naps, and returns what was shown on a stream."""
    if request.param == "distributed":
        request.getfixturevalue("client")

    def run(stream, patience, last=lambda value: value):
        monkeypatch.setattr(progress, "PATIENCE", patience)
        monkeypatch.setattr("sys.stderr", stream)
        work = 0
        for _ in range(4):
            work = dask.delayed(lambda n: time.sleep(0.15) or n + 1)(work)
        assert Resources.detect().compute("Napping", dask.delayed(last)(work)) == (4,)
        return stream.getvalue()

    return run


def test_long_work_shows_a_bar_that_counts_all_tasks(run):
    shown = run(Terminal(), 0.05)
    assert "Napping" in shown
    assert "/5 tasks" in shown


def test_short_work_and_logs_show_nothing(run):
    assert "Napping" not in run(Terminal(), 60)
    assert "Napping" not in run(io.StringIO(), 0.05)


def test_an_error_ends_the_bar_and_is_raised(run):
    with pytest.raises(ZeroDivisionError):
        run(Terminal(), 0.05, lambda value: value / 0)
