"""What each level of a large category adds to the target, beside all other features.

An additive model is fitted to a sample, and one pass sums what it leaves of each level's rows. All
of this is done once more without each fold, so that no row's target reaches its own encoding.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..execution.resources import Resources
from ..execution.tasks import shared, tree_reduce
from ..features.effects import FOLDS, EffectFeature, folds_of, places
from ..features.schema import Features
from .rows import Rows

MOST_BINS, BIN_ROWS = 64, 50  # of a number, so that steps follow a curve without much noise
SWEEPS = 6  # of backfitting; the last ones only part features that go together
MOST_DIRECTIONS = 4  # of several targets: each is a coordinate
LEAST_VARIANCE = 1e-3  # of effects beside the noise, so that a useless category is still defined


class Sums(NamedTuple):
    """For each key and each table: the weight of its rows, and their weighted residuals."""

    keys: Vector
    totals: Matrix


@dataclass(frozen=True, eq=False)
class _Term:
    """A step function of one coordinate: by its bins, or by its levels."""

    column: int
    bounds: Vector
    by_level: bool

    def codes(self, X: Matrix) -> Indices:
        values = X[:, self.column]
        if self.by_level:
            return places(self.bounds, values)
        return np.where(np.isnan(values), len(self.bounds) + 1, np.digitize(values, self.bounds))


@dataclass(frozen=True, eq=False)
class _Additive:
    """The model with one fold left out, or with none if that is -1."""

    fold: int
    mean: Vector
    effects: list[Matrix]
    ridges: list[Vector]


def with_effects(features: Features, rows: Rows, sample: Block, resources: Resources) -> Features:
    """``rows`` and their ``sample`` have the levels' keys, and may have gaps."""
    large = {features.columns[each][0]: each for each in features.of_kind(EffectFeature)}
    terms = [_term(sample.X[:, c], c, c in large) for c in range(features.coordinates)]
    directions = _directions(sample.y)
    codes = [term.codes(sample.X) for term in terms]
    models = [_backfitted(terms, codes, sample, directions, fold) for fold in range(-1, FOLDS)]
    work = tree_reduce(_merged, rows.map(_sums, shared((terms, directions, models))), fan_in=2)
    (found,) = resources.compute("Encoding", work)
    learnt = {}
    for (column, each), (keys, totals) in zip(large.items(), found, strict=True):
        ridges = np.array([model.ridges[column] for model in models])
        effects = np.zeros((len(models), len(keys) + 1, directions.shape[1]), np.float32)
        effects[:, :-1] = (totals[..., 1:] / (totals[..., :1] + ridges)).transpose(1, 0, 2)
        learnt[each] = replace(each, keys=keys, effects=effects)
    return replace(features, encodings=tuple(learnt.get(e, e) for e in features.encodings))


def _term(values: Vector, column: int, by_level: bool) -> _Term:
    values = values[~np.isnan(values)]
    distinct, bins = np.unique(values), int(np.clip(len(values) // BIN_ROWS, 2, MOST_BINS))
    if not by_level and len(distinct) > bins:
        distinct = np.unique(np.quantile(values, np.arange(1, bins) / bins, method="lower"))
    return _Term(column, distinct, by_level)


def _directions(y: Matrix) -> Matrix:
    """Each target as it is or, of many, the mixtures in which they vary most."""
    if y.shape[1] <= MOST_DIRECTIONS:
        return np.eye(y.shape[1])
    centred = np.nan_to_num(y - np.nansum(y, axis=0) / np.isfinite(y).sum(axis=0).clip(1))
    spread = np.where(centred.any(axis=0), centred.std(axis=0), 1)
    return (np.linalg.svd(centred / spread, full_matrices=False)[2][:MOST_DIRECTIONS] / spread).T


def _totals(codes: Indices, w: Vector, residuals: Matrix, size: int) -> Matrix:
    return np.column_stack([np.bincount(codes, each, size) for each in (w, *(w * residuals.T))])


def _backfitted(
    terms: list[_Term], codes: list[Indices], sample: Block, directions: Matrix, fold: int
) -> _Additive:
    w = sample.w * (folds_of(sample.position) != fold)
    mean = w @ np.nan_to_num(sample.y) / (w @ np.isfinite(sample.y)).clip(1e-300)
    residuals = np.nan_to_num(sample.y - mean) @ directions
    effects = [np.zeros((len(term.bounds) + 2, directions.shape[1])) for term in terms]
    ridges = [np.ones(directions.shape[1])] * len(terms)
    # Numbers go first, so that levels are left with what only they explain.
    for j in sorted(range(len(terms)), key=lambda j: terms[j].by_level) * SWEEPS:
        residuals += effects[j][codes[j]]
        totals = _totals(codes[j], w, residuals, len(effects[j]))
        ridges[j] = _ridge(totals, w, residuals)
        effects[j] = totals[:, 1:] / (totals[:, :1] + ridges[j])
        residuals -= effects[j][codes[j]]
    return _Additive(fold, mean, effects, ridges)


def _ridge(totals: Matrix, w: Vector, residuals: Matrix) -> Vector:
    """The noise over the variance of the effects, by the analysis of variance."""
    totals = totals[totals[:, 0] > 0]
    weight, rows, levels = totals[:, :1], np.count_nonzero(w), len(totals)
    if not 1 < levels < rows:
        return np.full(residuals.shape[1], w.max() or 1.0)
    between = (totals[:, 1:] ** 2 / weight).sum(axis=0)
    noise = np.maximum(
        (w @ residuals**2 - between) / (rows - levels), 1e-9 * between / rows + 1e-300
    )
    variance = (between - levels * noise) / w.sum()
    return noise / np.maximum(variance, LEAST_VARIANCE * noise * rows / w.sum())


def _sums(block: Block, job: tuple[list[_Term], Matrix, list[_Additive]]) -> list[Sums]:
    terms, directions, models = job
    codes, folds = [term.codes(block.X) for term in terms], folds_of(block.position)
    levels = {
        term.column: np.unique(block.X[:, term.column], return_inverse=True)
        for term in terms
        if term.by_level
    }
    totals: dict[int, list[Matrix]] = {column: [] for column in levels}
    for model in models:
        w, residuals = block.w * (folds != model.fold), np.nan_to_num(block.y - model.mean)
        residuals = residuals @ directions - sum(map(np.ndarray.__getitem__, model.effects, codes))
        for column, (keys, own) in levels.items():
            left = residuals + model.effects[column][codes[column]]
            totals[column].append(_totals(own, w, left, len(keys)))
    return [
        Sums(keys[~np.isnan(keys)], np.stack(totals[column], axis=1)[~np.isnan(keys)])
        for column, (keys, _) in levels.items()
    ]


def _merged(parts: list[list[Sums]]) -> list[Sums]:
    merged = []
    for same in zip(*parts, strict=True):
        keys = np.unique(np.concatenate([each.keys for each in same]))
        totals = np.zeros((len(keys), *same[0].totals.shape[1:]))
        for each in same:
            totals[np.searchsorted(keys, each.keys)] += each.totals
        merged.append(Sums(keys, totals))
    return merged
