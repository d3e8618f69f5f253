"""Fused loops for the kernel of tables, and for its slopes.

A row starts with its values, and then its ranks. ``weights`` has a row for each way in which
a feature counts, and the loops work in base 2.
"""

import math
from typing import Any

from ...core.arrays import Matrix, Vector
from ...core.compiler import as_written, compiled, inlined
from . import loops, tiles
from .tiles import ROWS, across, down, halvings, load, store

VALUES, RANKS, STEPS, ADDITIVE, LINEAR = range(5)
LOG_2 = math.log(2)
MOST_HALVINGS = loops.MOST_HALVINGS[0]


@inlined
def _apart(rows: Matrix, i: int, columns: Matrix, j: int, k: int) -> Any:
    """Ranks differ by at most 1, and so do the numbers of two levels."""
    return tiles.smaller(tiles.absolute(across(columns, k, j) - down(rows, i, k)), 1)


@inlined
def _smooth_distance(rows: Matrix, i: int, columns: Matrix, j: int, weights: Matrix) -> Any:
    d, s = weights.shape[1], tiles.zeros(rows)
    for k in range(d):
        difference = across(columns, k, j) - down(rows, i, k)
        s = s + difference * difference * weights[VALUES, k]
    for k in range(d):
        apart = _apart(rows, i, columns, j, d + k)
        s = s + apart * apart * weights[RANKS, k]
    return tiles.sqrt(tiles.smaller(s, MOST_HALVINGS * MOST_HALVINGS))


@inlined
def _rank_distances(rows: Matrix, i: int, columns: Matrix, j: int, weights: Matrix) -> Any:
    d, steps, additive = weights.shape[1], tiles.zeros(rows), tiles.zeros(rows)
    for k in range(d):
        apart = _apart(rows, i, columns, j, d + k)
        steps, additive = steps + apart * weights[STEPS, k], additive + apart * weights[ADDITIVE, k]
    return tiles.smaller(steps, MOST_HALVINGS), additive


@compiled
def fill(
    out: Matrix, rows: Matrix, columns: Matrix, weights: Matrix, amplitudes: Vector, upper: bool
) -> None:
    """The kernel without its linear term; if ``upper``, only from the diagonal on.

    ``amplitudes`` are those of the smooth term, of the steps and of all additive effects.
    """
    as_written()
    step = tiles.width(rows)
    for i in range(0, len(rows), ROWS):
        for j in range(i - i % step if upper else 0, columns.shape[1], step):
            s = _smooth_distance(rows, i, columns, j, weights)
            store(out, i, j, (1.0 + s * LOG_2) * halvings(s) * amplitudes[0] + amplitudes[2])
            steps, additive = _rank_distances(rows, i, columns, j, weights)
            store(out, i, j, load(out, i, j) + halvings(steps) * amplitudes[1] - additive)


@compiled
def slopes(
    pulls: Matrix, rows: Matrix, columns: Matrix, weights: Matrix, amplitudes: Vector
) -> Matrix:
    """Those of ``Σ pulls K`` by each weight and, in a last column, by the first two amplitudes.

    ``pulls`` is zero below its diagonal, and the rows fill whole tiles. The slopes of the additive
    weights lack their share of the third amplitude.
    """
    as_written()
    d, width, step = weights.shape[1], columns.shape[1], tiles.width(rows)
    out, strip = loops.zeros(LINEAR, d + 1, rows), loops.zeros(2 * ROWS, width, rows)
    for i in range(0, len(rows), ROWS):
        for j in range(i - i % step, width, step):
            s = _smooth_distance(rows, i, columns, j, weights)
            smooth = halvings(s) * load(pulls, i, j)
            out[0, d] += tiles.total(smooth * (1.0 + s * LOG_2))
            store(strip, 0, j, smooth * (-amplitudes[0] * LOG_2 * LOG_2 / 2))
            rough = halvings(_rank_distances(rows, i, columns, j, weights)[0]) * load(pulls, i, j)
            out[1, d] += tiles.total(rough)
            store(strip, ROWS, j, rough * (-amplitudes[1] * LOG_2))
        for k in range(d):
            values, ranks = tiles.zeros(rows), tiles.zeros(rows)
            for j in range(i - i % step, width, step):
                difference = across(columns, k, j) - down(rows, i, k)
                values = values + difference * difference * load(strip, 0, j)
                apart = _apart(rows, i, columns, j, d + k)
                ranks = ranks + apart * apart * load(strip, 0, j)
            out[VALUES, k] += tiles.total(values)
            out[RANKS, k] += tiles.total(ranks)
            steps, additive = tiles.zeros(rows), tiles.zeros(rows)
            for j in range(i - i % step, width, step):
                apart = _apart(rows, i, columns, j, d + k)
                steps = steps + apart * load(strip, ROWS, j)
                additive = additive + apart * load(pulls, i, j)
            out[STEPS, k] += tiles.total(steps)
            out[ADDITIVE, k] -= tiles.total(additive)
    return out
