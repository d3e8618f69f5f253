"""Local fits on partitions, and their weighted mean."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Block, Indices, Matrix, Vector, concatenate
from ...core.record import record
from ...kernels.base import Kernel
from ...kernels.expansion import Expansion
from ...solvers.basis import Basis, solve_normal_equations
from ...solvers.capacity import require_mercer
from ...solvers.model import Model
from ...solvers.penalty import solve_penalised, solve_penalised_normal_equations
from ...solvers.ridge import factor_with_jitter, solve_factored, solve_groups
from ...storage.parts import Stored, loaded
from ...storage.workspace import Shelf

Batch = tuple[Block, Indices]  # rows, and the bounds of the partitions among them


@record("average")
@dataclass(frozen=True, eq=False)
class Average(Model):
    """``Σ terms / weight``: each term is a sum of local fits, each times its partition's weight."""

    terms: tuple[Expansion | Stored[Expansion], ...]
    weight: Vector  # for each target
    partitions: int
    n_centres: int
    on_landmarks: bool = False
    jitter: float = 0.0

    @property
    def entries_per_prediction(self) -> float:
        return max(self.n_centres, 1)

    def predict(self, X: Matrix) -> Matrix:
        total = np.zeros((len(X), len(self.weight)))
        for term in self.terms:
            total += loaded(term).predict(X)
        return total / np.where(self.weight > 0, self.weight, np.nan)

    def shelved(self, shelf: Shelf) -> "Average":
        return replace(self, terms=tuple(shelf.put(loaded(term)) for term in self.terms))


def combine(averages: Sequence[Average]) -> Average:
    """The average of all the local fits in ``averages``."""
    terms = [term for average in averages for term in average.terms]
    stored = [term for term in terms if isinstance(term, Stored)]
    held = [term for term in terms if isinstance(term, Expansion)]
    on_landmarks = all(average.on_landmarks for average in averages)
    n_centres = sum(average.n_centres for average in averages)
    # Fits made with different settings stay separate terms.
    alike = all(_same_space(term, held[0], on_landmarks) for term in held[1:])
    if alike and held and on_landmarks:
        coefficients = np.sum([term.coefficients for term in held], axis=0)
        held, n_centres = [replace(held[0], coefficients=coefficients)], len(coefficients)
    elif alike and len(held) > 1:
        centres = np.concatenate([term.centres for term in held])
        held = [Expansion(held[0].kernel, centres, np.concatenate([t.coefficients for t in held]))]
    weight = np.sum([average.weight for average in averages], axis=0)
    jitter = max(average.jitter for average in averages)
    partitions = sum(average.partitions for average in averages)
    return Average((*stored, *held), weight, partitions, n_centres, on_landmarks, jitter)


def _same_space(a: Expansion, b: Expansion, on_landmarks: bool) -> bool:
    return a.kernel == b.kernel and (not on_landmarks or np.array_equal(a.centres, b.centres))


@dataclass(frozen=True, eq=False)
class LocalSolver:
    """Minimises ``(1/W) Σ w (f(x) - y)² + lam ‖f‖ᵖ`` on each partition, in ``basis`` if any."""

    kernel: Kernel
    lam: float
    p: float = 2.0
    basis: Basis | None = None

    def average(self, batch: Batch, unlabeled: Batch | None = None) -> Average:
        block, bounds = batch
        n_targets = block.y.shape[1]
        if not block.size:
            return Average((), np.zeros(n_targets), 0, 0, self.basis is not None)
        if not self.kernel.fused:
            require_mercer(self.kernel, block.X)
        shares = _weights(block, bounds)
        if unlabeled is not None:
            block, bounds = _with_unlabeled(block, bounds, *unlabeled)
        if self.basis is None:
            coefficients, jitter = self._exact(block, bounds)
            coefficients *= np.repeat(shares, np.diff(bounds))[:, None]
            term = Expansion(self.kernel, block.X, coefficients)
        else:
            total, jitter = np.zeros((self.basis.size, n_targets)), 0.0
            for share, partition in zip(shares, _partitions(block, bounds), strict=True):
                weights, added = self._in_basis(self.basis, partition)
                total, jitter = total + share * weights, max(jitter, added)
            term = self.basis.function(total)
        weight = np.full(n_targets, shares.sum())
        return Average(
            (term,), weight, len(shares), len(term.centres), self.basis is not None, jitter
        )

    def _exact(self, block: Block, bounds: Indices) -> tuple[Matrix, float]:
        if self.p != 2:
            fits = [
                solve_penalised(self.kernel.matrix(X, X), y, w, self.lam, self.p)[0]
                for X, y, w, _ in _partitions(block, bounds)
            ]
            return np.concatenate(fits), 0.0
        ridge = self.lam * np.repeat(_weights(block, bounds), np.diff(bounds)) / block.w
        return solve_groups(self.kernel, block.X, block.y, ridge, np.arange(block.size), bounds)

    def _in_basis(self, basis: Basis, rows: Block) -> tuple[Matrix, float]:
        """Solve among the landmarks or among the rows, whichever are fewer."""
        rows = rows._replace(w=rows.w / rows.w.mean())
        ridge = self.lam * rows.size
        if rows.size > basis.size:
            hessian, moment = basis.normal_equations(rows)
            if self.p == 2:
                return solve_normal_equations(hessian, moment, ridge)
            hessian /= rows.size
            return solve_penalised_normal_equations(
                hessian, moment / rows.size, self.lam, self.p
            ), 0
        features = basis.features(rows.X)
        if self.p != 2:
            dual, _ = solve_penalised(features @ features.T, rows.y, rows.w, self.lam, self.p)
            return features.T @ dual, 0.0
        factor, jitter = factor_with_jitter(lambda: features @ features.T, ridge / rows.w)
        return features.T @ solve_factored(factor, rows.y), jitter


def _weights(block: Block, bounds: Indices) -> Vector:
    return np.add.reduceat(block.w, bounds[:-1])


def _partitions(block: Block, bounds: Indices) -> list[Block]:
    return [block.take(slice(*pair)) for pair in itertools.pairwise(bounds)]


def _with_unlabeled(
    block: Block, bounds: Indices, unlabeled: Block, unlabeled_bounds: Indices
) -> tuple[Block, Indices]:
    """Add rows with target zero to each partition, and scale up its targets to make up for them."""
    pieces = []
    pairs = zip(_partitions(block, bounds), _partitions(unlabeled, unlabeled_bounds), strict=True)
    for known, extra in pairs:
        zeros = np.zeros((extra.size, known.y.shape[1]))
        pieces.append(known.with_targets(known.y * (1 + extra.size / known.size)))
        pieces.append(Block(extra.X, zeros, np.full(extra.size, known.w.mean()), extra.position))
    return concatenate(pieces), bounds + unlabeled_bounds
