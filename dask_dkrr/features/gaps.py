"""Gaps in features: what stands in for a missing value, and what it may have been."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.record import record

DONORS = 512  # rows that a model keeps: enough for some to be like any other
GUESSES = 16  # for each row, which give the size of its error to a fifth
NUDGE = 0.7 * 2.0**-40  # so that a stand-in equals no real value, and is known again


@record("gaps")
@dataclass(frozen=True, eq=False)
class Gaps:
    """Each array has an entry for each coordinate. Those of positions have no stand-in."""

    stand_ins: Vector
    marks: Indices  # the coordinate that says whether this one is missing, or -1
    donors: Matrix | None = None

    @classmethod
    def of(cls, sample: Matrix, fillable: Vector, levels: Vector, marks: Indices) -> "Gaps":
        """A number gets its median, and a category none of its ``levels``."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a column that is all gaps
            middle = np.nan_to_num(np.nanmedian(sample, axis=0)) * ~levels
            size = np.abs(middle) + np.nan_to_num(np.nanmean(np.abs(sample - middle), axis=0))
        nudge = NUDGE * 2 ** np.ceil(np.log2(np.where(size > 0, size, 1)))
        return cls(np.where(fillable, middle - nudge, np.nan), marks)

    def with_donors(self, sample: Matrix) -> "Gaps":
        return replace(self, donors=sample[:DONORS].copy())

    def filled(self, X: Matrix) -> Matrix:
        """Rows with no feature at all keep their gaps."""
        missing = np.isnan(X)
        if not missing.any():
            return X
        unmarked = np.setdiff1d(np.arange(X.shape[1]), self.marks)
        missing &= ~missing[:, unmarked].all(axis=1, keepdims=True)
        X, marked = np.where(missing, self.stand_ins, X), np.flatnonzero(self.marks >= 0)
        X[:, self.marks[marked]] = missing[:, marked]
        return X

    def missing(self, X: Matrix, seen: bool) -> Matrix:
        """Where the rows had gaps: in the features that had some in the fit, or in the others."""
        return (self.stand_ins == X) & ((self.marks >= 0) == seen)

    def guesses(self, X: Matrix, unknown: Matrix) -> list[Matrix]:
        """The rows, completed in turn from each of the donors that are most like them."""
        donors = self.donors
        assert donors is not None
        centre, spread = donors.mean(axis=0), donors.std(axis=0)
        spread = np.where(spread > 1e-9 * np.abs(donors).max(axis=0), spread, np.inf)
        theirs, ours = (donors - centre) / spread, np.where(unknown, 0, X - centre) / spread
        distances = ~unknown @ (theirs**2).T - 2 * ours @ theirs.T
        lacking = donors == self.stand_ins
        distances += 1e6 * (unknown.astype(np.float32) @ lacking.T.astype(np.float32))
        # Rounded, so that ties fall alike however many rows are multiplied at once.
        nearest = np.argsort(distances.round(6), axis=1, kind="stable")[:, :GUESSES]
        taken, marked = unknown.copy(), np.flatnonzero(self.marks >= 0)
        taken[:, self.marks[marked]] = unknown[:, marked]
        return [np.where(taken, donors[each], X) for each in nearest.T]
