"""A structure in the features' own names and units, as a user could have given it."""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ...features.axes import Axes
from ...kernels.base import Kernel
from ...kernels.named import named
from ...stages.maps import FixedMap
from ..constants import CYCLES, UNSEEN_WIDTH
from ..problem import Problem
from ..propose.likelihood import Estimate
from ..propose.terms import Term, Terms, past_cycle
from .maps import Mapping


@dataclass(frozen=True, eq=False)
class Statement:
    """``warps`` are those through which the problem sees the features."""

    problem: Problem
    axes: Axes
    warps: tuple[Any, ...]

    def kernel_and_lam(self, estimate: Estimate) -> tuple[Kernel, float]:
        """With amplitudes that sum to one."""
        total = sum(term.amplitude for term in estimate.kernel.parts)
        kernel = self._kernel(estimate.kernel.scaled(amplitude=1 / total))
        return kernel, estimate.noise / total / self.problem.size

    def names(self, columns: tuple[int, ...]) -> list[str]:
        return [self.axes.coordinate_names[column] for column in columns]

    def fixed_map(self, mapping: Mapping) -> FixedMap:
        column, periods = mapping.layering.columns[0], mapping.layering.periods
        cycles = tuple(self._duration(column, period) for period in periods)
        sweeps = tuple(self.kernel_and_lam(each) if each else None for each in mapping.sweeps)
        return FixedMap(self.names((column,))[0], self._kernel(mapping.kernel), cycles, sweeps)

    def _kernel(self, terms: Terms) -> Kernel:
        parts = [self._term(term) for term in terms.parts]
        if len(parts) > 1:
            parts = [term.amplitude * part for term, part in zip(terms.parts, parts, strict=True)]
        return reduce(operator.add, parts)

    def _term(self, term: Term) -> Kernel:
        axes, spread, period = self.axes, self.problem.scales.spread, None
        if cycle := term.cycle:
            period = {self.names((cycle.column,))[0]: self._duration(cycle.column, cycle.period)}
            axes = axes.with_cycle(period)[0]
            spread = np.insert(spread, [cycle.column] * 2, spread[cycle.column])
        on = axes.features_with(term.widths <= max(UNSEEN_WIDTH, term.widths.min()))
        kept = np.concatenate(
            [axes.columns[each] for each in dict.fromkeys(map(axes.encoding, on))]
        )
        # A cycle's coordinates move the columns of the tails that come after it.
        tails = [replace(each, columns=past_cycle(each.columns, cycle)) for each in self.warps]
        sigma: Any = axes.sigma(term.widths * spread, *tails)
        if isinstance(sigma, dict):
            sigma = {k: sigma[k] for name in on for w in axes.encoding(name).widths for k in w.keys}
        else:
            sigma = sigma[kept].tolist()
        grain = (
            (term.widths[:, None] * term.matrix)[np.ix_(kept, kept)] if len(term.grain) else None
        )
        return named(term.name, sigma, None if len(kept) == len(spread) else on, grain, period)

    def _duration(self, column: int, period: float) -> str:
        date, days = (
            self.axes.encoding(*self.names((column,))),
            period * self.problem.scales.spread[column],
        )
        return min(CYCLES, key=lambda text: abs(date.length(text) - days))
