"""The GPU's programs as text. Nothing here needs CuPy, so they can be compiled on any machine."""

from importlib import resources
from typing import Any

import numpy as np

from ..scaling import Profile

THREADS = 128  # in a block
TABLE_BITS = 11  # of the fraction of an exponent that are looked up

_TABLE = ", ".join(repr(2 ** (i / 2**TABLE_BITS)) for i in range(2**TABLE_BITS))


def source(files: tuple[str, ...], **constants: Any) -> str:
    """The code of these files, with ``constants`` as macros."""
    constants |= {"THREADS": THREADS, "TABLE_BITS": TABLE_BITS, "TABLE": _TABLE}
    macros = [f"#define {key} {value}" for key, value in constants.items()]
    folder = resources.files(__package__)
    return "\n".join([*macros, *((folder / f).read_text("utf-8") for f in ("common.cu", *files))])


def terms(profile: Profile) -> str:
    """The macro ``TERMS``. Amplitudes are read at run time, so that a new one compiles nothing."""
    calls = []
    for number, (first, stop, root, a, b, amplitude) in enumerate(np.asarray(profile).tolist()):
        factor = "1" if amplitude == 1 else f"amplitudes[{number}]"
        calls.append(f"TERM({first:.0f}, {stop:.0f}, {root:.0f}, {a!r}, {b!r}, {factor})")
    return " ".join(calls)
