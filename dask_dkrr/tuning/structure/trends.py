"""Which features have a linear effect that carries on beyond the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Block
from ...solvers.ridge import solve
from ...stages.trend import LinearTerms, Trend
from ..constants import (
    EDGE_SHARE,
    EDGE_TOLERANCE,
    FEWEST_TREND_ROWS,
    MOST_TREND_FEATURES,
    PLAIN_CERTAINTY,
    TREND_ROWS,
)
from ..propose.likelihood import Estimate
from ..propose.terms import Terms
from .bench import Bench


class Trending(NamedTuple):
    """Features with a trend, and the likeliest kernel for what that leaves."""

    columns: tuple[int, ...]
    estimate: Estimate


def find_trend(bench: Bench, estimate: Estimate, candidates: Sequence[int]) -> Trending | None:
    """Add features one by one, each if it is clearly likelier and does not harm the edges."""
    rows = bench.rows.take(slice(TREND_ROWS))
    candidates = [column for column in candidates if len(np.unique(rows.X[:, column])) > 2]
    if rows.size < FEWEST_TREND_ROWS or len(candidates) > MOST_TREND_FEATURES:
        return None
    best, cost = Trending((), estimate), math.log(rows.size)
    while starts := _promising(bench, rows, best, candidates):
        holder = _refitted(bench, rows, best)
        rivals = [(_refitted(bench, rows, start), price) for start, price in starts]
        rival, price = min(
            rivals, key=lambda each: rows.size * each[0].estimate.loss + each[1] * cost
        )
        sure = certainty(bench, rows, rival)
        price *= sure < PLAIN_CERTAINTY  # else a wide term only imitates the slope
        likelier = rows.size * (holder.estimate.loss - rival.estimate.loss) > price * cost
        if not (likelier and sure > 2 * cost):
            break
        edges = (_edge_error(bench, rows, each, rival.columns[-1]) for each in (rival, holder))
        if next(edges) > (1 + EDGE_TOLERANCE) * next(edges):
            break
        best = rival
    return best if best.columns else None


def trend_of(bench: Bench, rows: Block, trending: Trending) -> Trend:
    terms = LinearTerms.of(rows, trending.columns, bench.problem.request.fit_intercept)
    return Trend.of(terms, rows, trending.estimate.kernel, trending.estimate.noise)


def _promising(
    bench: Bench, rows: Block, best: Trending, candidates: Sequence[int]
) -> list[tuple[Trending, int]]:
    """Starts with one more slope, each with the number of settings that it adds.

    A slope may come on top of the kernel, or take the place of that feature's width.
    """
    starts, terms = [], best.estimate.kernel.parts
    for column in (each for each in candidates if each not in best.columns):
        starts.append((Trending((*best.columns, column), best.estimate), 1))
        if rows.X.shape[1] > 1 + len(best.columns):
            blind = Terms(tuple(term.without([column]) for term in terms))
            starts.append(
                (starts[-1][0]._replace(estimate=replace(best.estimate, kernel=blind)), 0)
            )
    ranked = sorted(starts, key=lambda start: _loss(bench, rows, start[0]))[:3]
    return [start for start in ranked if certainty(bench, rows, start[0]) > 1]


def _loss(bench: Bench, rows: Block, trending: Trending) -> float:
    return _refitted(bench, rows, trending, 0).estimate.loss


def _refitted(bench: Bench, rows: Block, trending: Trending, steps: int = 10) -> Trending:
    for _ in range(2 if steps else 1):
        rest = trend_of(bench, rows, trending).residuals(rows)
        found = bench.problem.likelihood.maximise(trending.estimate, [rest], steps)
        trending = trending._replace(estimate=found)
    return trending


def certainty(bench: Bench, rows: Block, trending: Trending) -> float:
    """The last slope's square, in standard errors."""
    trend = trend_of(bench, rows, trending)
    return float(np.mean((trend.slopes[-1] / (trend.standard_errors[-1] + 1e-12)) ** 2))


def _edge_error(bench: Bench, rows: Block, trending: Trending, column: int) -> float:
    """That of the rows at either end of a feature, as the others predict them."""
    order, count = np.argsort(rows.X[:, column], kind="stable"), math.ceil(EDGE_SHARE * rows.size)
    inner, edges = rows.take(order[count:-count]), rows.take(np.r_[order[:count], order[-count:]])
    inner, edges = map(trend_of(bench, inner, trending).residuals, (inner, edges))
    kernel, noise = trending.estimate.kernel, trending.estimate.noise
    guess = kernel.product(edges.X, inner.X, solve(kernel, inner.X, inner.y, noise / inner.w))
    return float(edges.w @ np.square(guess - edges.y).sum(axis=1))
