"""Small problems, and the mean of dense fits over their partitions."""

import dask.array as da
import numpy as np

from dask_dkrr.core.hashing import Purpose, position_keys, salt


def problem(rows, features=3, targets=1, seed=0):
    """Features, targets, weights and queries."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows, features))
    y = np.sin(3 * X @ rng.normal(size=(features, targets))) + rng.normal(0, 0.1, (rows, targets))
    return X, y, rng.uniform(0.2, 3, rows), rng.random((50, features))


def chunked(X, sizes):
    return da.from_array(X, (sizes, -1))


def runs(sizes):
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def random_partitions(rows, partitions, purpose="SHUFFLE"):
    """The rows in the order of their hashes under the default seed, cut evenly."""
    keys = position_keys(np.arange(rows), salt(0, Purpose[purpose]))
    return np.array_split(np.argsort(keys), partitions)


def averaged(fit, partitions, X, y, w, *arguments, **settings):
    w = np.ones(len(X)) if w is None else w
    fits = [fit(X[rows], y[rows], *arguments, w=w[rows], **settings) for rows in partitions]
    return np.average(fits, axis=0, weights=[w[rows].sum() for rows in partitions])
