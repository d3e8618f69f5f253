"""A coarse global fit, which carries the trend across gaps that are wider than any cell."""

import numpy as np

from ...core.arrays import Block, Matrix
from ...kernels.base import Kernel
from ...kernels.expansion import Expansion
from ...kernels.formulas import formulas_of
from ...kernels.radial import Widened
from ...linalg.scaling import FIRST, STOP
from ...solvers.basis import Basis
from ...solvers.neighbours import nearest, search_tree

LANDMARKS = 192
ROWS = 6000
SPACINGS = 4.0  # the least width, in units of the distance between landmarks
RIDGES = np.logspace(-7, 1, 17)


def coarse_fit(kernel: Kernel, sample: Block) -> Expansion:
    """A fit on a few landmarks, with the kernel widened to span them, and lam by GCV."""
    sample = sample.take(slice(ROWS))
    sample = sample._replace(w=sample.w / sample.w.sum())
    landmarks = sample.X[: min(LANDMARKS, max(1, sample.size // 8))]
    scaling = kernel.form.around(landmarks)
    scaled, spans = scaling(landmarks), scaling.profile[:, [FIRST, STOP]].astype(int)
    terms = zip(spans, formulas_of(scaling.profile), strict=True)
    spacings = np.array([_spacing(scaled[:, a:b]) / formula.stretch for (a, b), formula in terms])
    wide = Widened(kernel, np.maximum(1, SPACINGS * spacings))
    basis = Basis.spanning(wide, landmarks, RIDGES[0] / 100)
    hessian, moment = basis.normal_equations(sample)
    values, vectors = np.linalg.eigh(hessian, UPLO="U")
    values, loads = np.maximum(values, 0), vectors.T @ moment
    shifted = values + RIDGES[:, None]
    losses = sample.w @ sample.y**2 - (2 / shifted - values / shifted**2) @ loads**2
    freedom = 1 - (values / shifted).sum(axis=1, keepdims=True) * (sample.w**2).sum()
    best = np.argmin(losses / np.maximum(freedom, 1e-3) ** 2, axis=0)
    return basis.function(vectors @ (loads / shifted[best].T))


def _spacing(points: Matrix) -> float:
    points = np.unique(points, axis=0)
    return np.median(nearest(search_tree(points), points, 2)[0][:, 1]) if len(points) > 1 else 0
