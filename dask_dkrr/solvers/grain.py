"""Widths and grain of each cell's own."""

import itertools

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..kernels.formulas import formulas_of
from ..linalg.scaling import FIRST, STOP, Profile
from ..linalg.simd.evidence import evidence

# About Newton's, whose curvature depends on the formula and hardly on the field.
ROUGH_STEP, STEP = 0.9, 0.5
MOST_STRETCH = 1.0  # its log


def local_stretches(profile: Profile, rows: Block, members: Indices, bounds: Vector) -> Matrix:
    """For each cell, a matrix for its scaled rows: one step up its own likelihood.

    The rows' weights are the inverses of their ridges.
    """
    terms = (range(*span) for span in profile[:, [FIRST, STOP]].astype(int))
    pairs = np.vstack([list(itertools.combinations_with_replacement(t, 2)) for t in terms])
    slopes = np.zeros((len(bounds) - 1, *2 * rows.X.shape[1:]))
    for cell, (start, stop) in enumerate(itertools.pairwise(bounds)):
        X, y, w, _ = rows.take(members[start:stop])
        y = (y - y.mean(axis=0)) / (y.std(axis=0) + 1e-300)
        determinant, energy = evidence(X - X[0], y, w, 1.0, profile, pairs)
        if energy[-1] > 0:
            slopes[cell, *pairs.T] = (energy / energy[-1] + determinant / len(X))[: len(pairs)]
    values, vectors = np.linalg.eigh(slopes, UPLO="U")
    step = ROUGH_STEP if min(each.smoothness for each in formulas_of(profile)) < 1 else STEP
    factors = np.exp((step * values).clip(-MOST_STRETCH, MOST_STRETCH))
    return (vectors * factors[:, None]) @ vectors.mT
