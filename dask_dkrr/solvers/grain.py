"""Widths and grain of each cell's own."""

import itertools

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..linalg.scaling import FIRST, STOP, Profile
from ..linalg.simd.evidence import evidence

STEP = 0.7  # about Newton's, whose curvature hardly differs between fields; more gains little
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
    factors = np.exp((STEP * values).clip(-MOST_STRETCH, MOST_STRETCH))
    return (vectors * factors[:, None]) @ vectors.mT
