"""Compiled loops are kept on disk, which may neither change a result nor end a run."""

import os
import subprocess
import sys

import pytest

IMPORT = "from dask_dkrr.core.compiler import compiled\n"
FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "callee.py": f"{IMPORT}from .constants import STEP\n@compiled\ndef add(x): return x + STEP\n",
    "caller.py": f"{IMPORT}from . import callee\n@compiled\ndef loop(x): return callee.add(x)\n",
}


@pytest.fixture
def run(tmp_path):
    """Gives the loop's result in a new process, and whether it came from the cache."""
    (tmp_path / "loops").mkdir()
    for name, text in FILES.items():
        (tmp_path / "loops" / name).write_text(text)

    def run(setup="pass"):
        code = f"from loops.caller import loop; {setup}; print(loop(1), len(loop.stats.cache_hits))"
        options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
        printed = subprocess.check_output([sys.executable, "-B", "-c", code], **options)
        return tuple(map(int, printed.split()))

    return run


def test_an_edit_to_what_a_loop_uses_is_noticed(run, tmp_path):
    assert [run(), run()] == [(2, False), (2, True)]
    (tmp_path / "loops/constants.py").write_text("STEP = 5\n")
    assert run() == (6, False)


def test_a_full_or_damaged_cache_ends_nothing(run, tmp_path):
    assert run("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (10, 10))") == (2, False)
    assert run() == (2, False)
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(b"")
    assert run() == (2, False)
