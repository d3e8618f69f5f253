"""A coarse global fit, which carries the trend across gaps that are wider than any cell."""

from dataclasses import replace

import numpy as np

from .arrays import Block
from .basis import Basis
from .centres import nearest, search_tree
from .kernels import Expansion, RadialKernel

LANDMARKS = 192
ROWS = 6000
SPACINGS = 4.0  # the least width, in units of the distance between landmarks
RIDGES = np.logspace(-7, 1, 17)


def coarse_fit(kernel: RadialKernel, sample: Block) -> Expansion:
    """A fit on a few landmarks, with the kernel widened to span them, and lam by GCV."""
    sample = sample.take(slice(ROWS))
    sample = sample._replace(w=sample.w / sample.w.sum())
    landmarks = sample.X[: min(LANDMARKS, max(1, sample.size // 8))]
    scaled = np.unique((landmarks - landmarks[0]) / kernel.widths, axis=0)
    if len(scaled) > 1:
        spacing = np.median(nearest(search_tree(scaled), scaled, 2)[0][:, 1])
        kernel = replace(kernel, widths=kernel.widths * max(1, SPACINGS * spacing))
    basis = Basis.spanning(kernel, landmarks, RIDGES[0] / 100)
    hessian, moment = basis.normal_equations(sample)
    values, vectors = np.linalg.eigh(hessian, UPLO="U")
    values, loads = np.maximum(values, 0), vectors.T @ moment
    shifted = values + RIDGES[:, None]
    losses = sample.w @ sample.y**2 - (2 / shifted - values / shifted**2) @ loads**2
    freedom = 1 - (values / shifted).sum(axis=1, keepdims=True) * (sample.w**2).sum()
    best = np.argmin(losses / np.maximum(freedom, 1e-3) ** 2, axis=0)
    return basis.function(vectors @ (loads / shifted[best].T))
