"""Candidates with grain, with cycles, and with a wide term beside a fine one."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...core.arrays import Indices
from ...kernels.formulas import FORMULAS
from ...kernels.warps import Cycle
from ..constants import (
    CYCLE_MEMORY,
    FINER,
    FIRST_SMOOTHNESS,
    HIDDEN_DETAIL,
    MOST_GRAIN_COORDINATES,
    MOST_SUM_COORDINATES,
    WIDER,
    WIDER_AMPLITUDE,
)
from ..propose.likelihood import Estimate
from ..propose.neighbourhoods import closest_pairs
from ..propose.terms import Term, Terms
from .bench import Bench

MIDDLE = next(name for name, each in FORMULAS.items() if each.smoothness == FIRST_SMOOTHNESS)
RANKED = sorted(FORMULAS, key=lambda name: FORMULAS[name].smoothness)


def single_term(bench: Bench, start: Estimate, directions: Indices) -> Estimate:
    """The likeliest with the formula of ``start``, and with grain if that is clearly likelier."""
    (term,) = start.kernel.parts
    plain = bench.likeliest(start, 12)
    if len(term.grain) or not 2 <= len(directions) <= MOST_GRAIN_COORDINATES:
        return plain
    turned = bench.likeliest(_of(plain, replace(plain.kernel.parts[0], grain=directions)), 20)
    return turned if bench.is_likelier(turned, plain) else plain


def variants(bench: Bench, estimate: Estimate) -> list[Estimate]:
    """With a rougher or smoother finest term; and without grain, which rough spots can feign."""
    finest, *others = estimate.kernel.parts
    rank = RANKED.index(finest.name)
    names = [name for other, name in enumerate(RANKED) if abs(other - rank) == 1]
    starts = [_of(estimate, finest.named(name), *others) for name in names]
    if len(finest.grain):
        starts.append(_of(estimate, *(term.along_axes() for term in estimate.kernel.parts)))
    return [estimate, *(bench.likeliest(start, 16) for start in starts)]


def richest_sum(
    bench: Bench, single: Estimate, cycles: list[Cycle], given: list[range]
) -> Estimate | None:
    """Terms are added for as long as they are clearly likelier.

    ``given`` are the coordinates of each date that has cycles of the user's.
    """
    # From the middle formula, as the roughest mimics a sum, and so is far from any.
    first = best = bench.likeliest(_of(single, single.kernel.parts[0].named(MIDDLE)), 20)
    for start in (
        *(partial(_with_cycle, cycle) for cycle in cycles),
        *(partial(_with_cycles_apart, date) for date in given),
    ):
        best = _grown(bench, best, [start(best)])
    richest = _grown(bench, best, [_with_wider(best), _with_finer(bench, best)])
    if best is not first and richest is not best:
        finest, *others = best.kernel.parts
        rough = bench.likeliest(_of(best, finest.named(RANKED[0]), *others), 20)
        richest = richest if bench.is_likelier(richest, rough) else rough
    return richest if richest is not first and bench.is_likelier(richest, single) else None


def smoother(bench: Bench, estimate: Estimate) -> Estimate:
    """With the middle formula, and a wide term for what the roughest had spanned."""
    finest, *others = estimate.kernel.parts
    found = bench.likeliest(_of(estimate, finest.named(MIDDLE), *others), 20)
    return found if others else _grown(bench, found, [_with_wider(found)])


def pruned(bench: Bench, estimate: Estimate) -> Estimate:
    """Without the widest term, unless that is clearly likelier: a trend may have replaced it."""
    *others, widest = estimate.kernel.parts
    if not others or widest.cycle:
        return estimate
    plainer = bench.likeliest(_of(estimate, *others), 20)
    return estimate if bench.is_likelier(estimate, plainer) else plainer


def _grown(bench: Bench, holder: Estimate, starts: list[Estimate | None]) -> Estimate:
    found = min((bench.likeliest(each, 12) for each in starts if each), key=_loss, default=holder)
    if found.loss >= holder.loss:
        return holder
    found = bench.likeliest(found, 16)
    return found if bench.is_likelier(found, holder) else holder


def _with_cycle(cycle: Cycle, estimate: Estimate) -> Estimate:
    base = estimate.kernel.parts[0]
    factors = np.full(len(base.owners), WIDER)
    factors[cycle.column] = CYCLE_MEMORY * cycle.period / base.widths[cycle.column]
    term = base.scaled(factors).with_cycle(cycle, WIDER * cycle.period / math.tau)
    return _of(estimate, *estimate.kernel.parts, term)


def _with_cycles_apart(date: range, estimate: Estimate) -> Estimate:
    base, *others = estimate.kernel.parts
    factors = np.full(len(base.owners), WIDER)
    factors[date] = np.append(1, np.full(len(date) - 1, WIDER)) / base.widths[date]
    return _of(estimate, base.without(date[1:]), *others, base.scaled(factors))


def _with_wider(estimate: Estimate) -> Estimate | None:
    base, *others = estimate.kernel.parts
    if len(base.owners) > MOST_SUM_COORDINATES:
        return None
    wide = base.scaled(WIDER, WIDER_AMPLITUDE)
    return _of(estimate, base.scaled(FINER), *(each.scaled(amplitude=2) for each in others), wide)


def _with_finer(bench: Bench, estimate: Estimate) -> Estimate | None:
    """What passes for noise may be gone between close rows, perhaps in a dismissed feature."""
    base = estimate.kernel.parts[0]
    if len(base.owners) > MOST_GRAIN_COORDINATES:
        return None
    variance, spacing = closest_pairs(bench.rows, np.ones(len(base.owners)))
    if not (variance < HIDDEN_DETAIL * estimate.noise * estimate.amplitude and spacing):
        return None
    matrix = np.eye(len(base.owners)) / (WIDER**2 * spacing)
    fine = replace(base, matrix=matrix, amplitude=estimate.noise)
    return _of(estimate, fine, *estimate.kernel.parts).scaled(noise=FINER)


def _of(like: Estimate, *terms: Term) -> Estimate:
    return replace(like, kernel=Terms(terms))


def _loss(estimate: Estimate) -> float:
    return estimate.loss
