"""What the winner's held-out rows say of its errors."""

from dataclasses import dataclass, field

import numpy as np

from ...core.arrays import Block, Vector
from ...core.record import record
from ...observations.noise import Noise
from ..constants import FEWEST_CALIBRATION_ROWS
from .trials import HeldOut, Trial


@record("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """``noise`` is there if the trial's errors are those to expect of the final fit."""

    errors: dict[str, Vector] = field(default_factory=dict)
    held_out: HeldOut | None = None
    noise: Noise | None = None
    misses: Block | None = None  # of random rows, whose feature is the variance over the noise

    @classmethod
    def of(
        cls, trial: Trial, in_gaps: Trial | None, representative: bool, spread: Vector
    ) -> "Calibration":
        """``spread`` is the targets' unit. ``in_gaps`` is the trial in gaps like their own."""
        errors = {kind: rms * spread for kind, rms in trial.errors().items() if kind != "gaps"}
        errors |= {"gaps": in_gaps.errors()["gaps"] * spread} if in_gaps else {}
        if trial.variance is None:
            return cls(errors)
        observed = trial.held["random"].y * spread
        residuals, surface = trial.residuals["random"] * spread, trial.variance()
        w = trial.held["random"].w
        noise = Noise.covering(residuals, surface, w, trial.noise)
        deviation = np.sqrt(np.outer(surface + trial.noise / w, noise.amplitude))
        held_out = HeldOut(observed, observed - residuals, deviation)
        misses = Block(surface[:, None] / trial.noise, residuals, w, trial.held["random"].position)
        trusted = representative and len(observed) >= FEWEST_CALIBRATION_ROWS
        return cls(errors, held_out, noise if trusted else None, misses)
