"""The GPU's programs compile, which takes NVRTC but no GPU."""

import numpy as np
import pytest

from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.linalg.cuda import source, terms

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

GAUSSIAN, MATERN = RadialKernel("gaussian", np.ones(6)), RadialKernel("matern52", np.ones(2))
ONE, SUM = (terms(kernel.form.profile) for kernel in (GAUSSIAN, GAUSSIAN + 0.2 * MATERN))
WIDE = terms(RadialKernel("matern12", np.ones(3000)).form.profile)
PRODUCTS = ("points.cu", "products.cu")
POINTS = {"REAL": "double", "FEATURES": 8, "TARGETS": 2, "OWN": 2, "EXPANDED": 0}


def errors(code):
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"program.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"--std=c++17", b"-arch=sm_90"])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    return "" if status == nvrtc.nvrtcResult.NVRTC_SUCCESS else log.decode()


@pytest.mark.parametrize(
    ("files", "constants"),
    [
        (PRODUCTS, POINTS | {"TERMS": SUM}),
        (PRODUCTS, POINTS | {"TERMS": ONE, "FEATURES": 6, "REAL": "float", "EXPANDED": 1}),
        (PRODUCTS, POINTS | {"TERMS": WIDE, "FEATURES": 3000, "OWN": 1}),
        (("groups.cu",), {"TERMS": SUM, "RESIDENT": 3, "QUERIES": 0}),
        (("groups.cu",), {"TERMS": ONE, "RESIDENT": 3, "QUERIES": 1}),
        (("points.cu", "neighbours.cu"), POINTS | {"COUNT": 4}),
        (("pivoting.cu",), {}),
    ],
)
def test_a_program_compiles(files, constants):
    assert errors(source(files, **constants)) == ""


def test_a_faulty_program_does_not():
    assert "COUNT" in errors(source(("points.cu", "neighbours.cu"), **POINTS))
