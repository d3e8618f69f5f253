"""Quick estimates of held-out error, by which kernels, widths and noise are compared.

A validator maps an estimate to a loss for each of its held-out rows, always the same rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Block, Matrix, Vector
from ...execution.resources import local_threads
from ...kernels.base import Kernel, Warp
from ...linalg import lapack
from ...methods import METHODS
from ...solvers.neighbours import nearest, search_tree
from ...solvers.ridge import factor_kernel, predict_from_neighbours, solve_factored
from ..constants import AVERAGED_ROWS, CHANCE, MOST_PARTITION_ROWS, PROBES
from ..problem import Problem

Validator = Callable[[Kernel, float], Vector]


def losses(residuals: Matrix, w: Vector) -> Vector:
    return w * np.mean(residuals**2, axis=1)


def gain(new: Vector, old: Vector, doubt: float = CHANCE) -> float:
    """By what share the losses of the same rows fell, less what chance could explain."""
    shares = (old - new) / max(abs(old.mean()), 1e-20)
    return shares.mean() - doubt * shares.std() / np.sqrt(len(shares))


def leave_one_out(kernel: Kernel, noise: float, rows: Block) -> tuple[Matrix, Vector]:
    """Each row's residual, and its variance, when it is predicted from all the others."""
    inverse, _ = factor_kernel(kernel, rows.X, noise / rows.w)
    alpha = solve_factored(inverse, rows.y)
    lapack.invert(inverse)
    variance = 1 / inverse.diagonal()
    return alpha * variance[:, None], variance


def by_leave_one_out(rows: Block) -> Validator:
    return lambda kernel, noise: losses(leave_one_out(kernel, noise, rows)[0], rows.w)


def by_neighbours(training: Block, held: Block, metric: Warp, count: int) -> Validator:
    """Predicts each held-out row from an exact fit to the rows nearest to it after ``metric``."""
    held, count = held.take(slice(PROBES)), min(count, training.size)
    tree = search_tree(metric(training.X))
    _, neighbours = nearest(tree, metric(held.X), count, local_threads())
    used, members = np.unique(neighbours, return_inverse=True)
    rows = training.take(used)

    def validate(kernel: Kernel, noise: float) -> Vector:
        guess = predict_from_neighbours(kernel, rows, noise, held.X, members.reshape(-1, count))
        return losses(guess - held.y, held.w)

    return validate


@dataclass(frozen=True, eq=False)
class ByAveraging:
    """Fits a few partitions of the real size, and extrapolates to the real number of them."""

    training: Block
    held: Block
    problem: Problem

    def __call__(self, kernel: Kernel, noise: float) -> Vector:
        problem, design = self.problem, self.problem.job.design
        size, unlabeled_rows = problem.size, problem.job.sizes.unlabeled
        held, total = self.held.take(slice(PROBES)), min(problem.partitions, self.training.size)
        most = MOST_PARTITION_ROWS if design.p == 2 else MOST_PARTITION_ROWS // 4
        rows = max(1, min(most, size // total, self.training.size // min(total, 2)))
        count = min(
            total,
            max(2, min(128, AVERAGED_ROWS // (rows + unlabeled_rows // total))),
            self.training.size // rows,
        )
        make = next(filter(None, (method.partition_solver for method in METHODS.values())))
        solver, bounds = make(kernel, noise / size, design, self.training.X), np.array([0, rows])
        parts = (self.training.take(slice(i * rows, (i + 1) * rows)) for i in range(count))
        # Other labelled rows stand in for the unlabelled ones.
        extra = min(unlabeled_rows // total, most)
        guesses = np.empty((count, *held.y.shape))
        for i, part in enumerate(parts):
            stand_ins = self.training.take((-1 - i * extra - np.arange(extra)) % self.training.size)
            unlabeled = (stand_ins, np.array([0, extra])) if extra else None
            guesses[i] = solver.average((part, bounds), unlabeled).predict(held.X)
        loss = losses(guesses.mean(axis=0) - held.y, held.w)
        if count == 1:
            return loss
        # Taken from a few wild fits, the correction can exceed the loss, and would reward them.
        scatter = losses(guesses.std(axis=0, ddof=1), held.w)
        return np.maximum(loss - scatter / count, 0) + scatter / total
