"""One pass that learns what is needed about all rows, in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector, concatenate
from ..core.checksums import Checksum
from ..core.hashing import Purpose, position_keys, salt
from ..core.moments import Moments, extremes
from ..core.record import record
from ..execution.tasks import Reduction, tree_reduce
from ..features.footprint import Footprint, Place
from .rows import Rows

LAST_KEY = 2**64 - 1
SHARES = 8  # of the sample, that a block keeps in a quick survey
FEWEST_KEPT = 256


@record("survey")
@dataclass(frozen=True, eq=False)
class Survey:
    counts: Indices  # of usable rows, in each block
    moments: Moments  # of the targets
    gaps: Indices  # for each target, a fingerprint of the rows that lack it
    low: Vector
    high: Vector
    target_range: Matrix  # the least of each target, and below that the greatest
    sample: Block  # in random order, so that every prefix is a uniform sample too
    footprints: tuple[Footprint | None, ...] = ()  # for each target
    checksums: tuple[Checksum, ...] = ()  # for each block, if asked for
    limit: int = LAST_KEY  # the sample has every row whose key is no greater
    extra_passes: int = 0  # taken to complete the sample
    cover: Block | None = None  # if crowds fill the sample: as many rows outside them as inside
    stands_for: Vector | None = None  # how many rows each row of the cover represents

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @property
    def weight(self) -> float:
        return float(self.moments.weight.max())

    @property
    def telling(self) -> Block:
        """The rows in memory that tell most about the target, with their own weights."""
        return self.sample if self.cover is None else self.cover

    @property
    def telling_size(self) -> int:
        """How many rows there are, with crowds thinned as they are in :attr:`telling`."""
        if self.stands_for is None:
            return self.size
        return round(len(self.stands_for) * self.stands_for.min())

    @property
    def representative(self) -> Block:
        """The telling rows, weighted so that they stand for all."""
        rows = self.telling
        return rows if self.stands_for is None else rows._replace(w=rows.w * self.stands_for)

    def changed(self, step: Callable[[Block], Block]) -> "Survey":
        """With ``step``, which must keep every row, applied to the rows that it holds."""
        return replace(self, sample=step(self.sample), cover=self.cover and step(self.cover))

    def for_targets(self, targets: tuple[int, ...]) -> "Survey":
        """That of some of the targets, if all have the same rows."""
        which = list(targets)
        return replace(
            self.changed(partial(Block.for_targets, targets=which)),
            moments=Moments(*(each[which] for each in self.moments)),
            gaps=self.gaps[which],
            target_range=self.target_range[:, which],
        )

    def target_groups(self) -> list[tuple[int, ...]]:
        """Targets that have the same rows, and so can share a fit."""
        distinct = dict.fromkeys(self.gaps.tolist())
        return [tuple(np.flatnonzero(self.gaps == np.uint64(gaps)).tolist()) for gaps in distinct]


def survey(
    rows: Rows,
    sample_size: int,
    seed: int,
    checksum: Callable[[Block], Checksum] | None = None,
    quick: bool = False,
) -> Reduction:
    """A :class:`Survey` whose sample is the rows with the lowest keys, whatever the chunking.

    If ``quick``, a block keeps only a few times its share of the sample. Where a few blocks have
    most of the rows, that gives just the start of the sample.
    """
    share = max(FEWEST_KEPT, SHARES * sample_size // len(rows.sources)) if quick else sample_size
    keying = salt(seed, Purpose.SAMPLE)
    parts = rows.map(_survey, (min(share, sample_size), keying), rows.place, checksum)
    return tree_reduce(partial(_combine, (sample_size, keying)), parts, fan_in=4)


def sampled(rows: Rows, size: int, seed: int, count: Callable[[Block], Indices]) -> Reduction:
    """Only the survey's sample, and the sum of a ``count`` over all blocks."""
    sampling = size, salt(seed, Purpose.SAMPLE)
    return tree_reduce(partial(_pooled, sampling), rows.map(_sampled, sampling, count), fan_in=2)


def _sampled(
    block: Block, sampling: tuple[int, np.uint64], count: Callable[[Block], Indices]
) -> tuple[Block, Indices]:
    return _pooled(sampling, [(block, count(block))])


def _pooled(
    sampling: tuple[int, np.uint64], parts: list[tuple[Block, Indices]]
) -> tuple[Block, Indices]:
    blocks, counts = zip(*parts, strict=True)
    sample = _lowest(concatenate(blocks), *sampling)[0]
    order = np.argsort(position_keys(sample.position, sampling[1]))
    return sample.take(order), np.sum(counts, axis=0)


def _survey(
    block: Block,
    sampling: tuple[int, np.uint64],
    place: Place | None,
    checksum: Callable[[Block], Checksum] | None,
) -> Survey:
    missing = np.isnan(block.y)
    gaps = np.zeros(block.y.shape[1], np.uint64)
    for target in np.flatnonzero(missing.any(axis=0)) if missing.any() else ():
        gaps[target] = position_keys(block.position[missing[:, target]], sampling[1]).sum()
    moments, (sample, limit) = Moments.of(block.y, block.w), _lowest(block, *sampling)
    bounds, span = extremes(block.X), np.array(extremes(block.y))
    footprints: dict[int, Footprint | None] = {}  # targets with the same gaps share one
    for gap, lacking in zip(gaps.tolist(), missing.T, strict=True):
        if place and gap not in footprints:
            rows = (block.X.compress(~lacking, axis=0), None) if gap else (block.X, bounds)
            footprints[gap] = place.footprint(*rows)
    each = tuple(footprints.get(gap) for gap in gaps.tolist())
    checksums = (checksum(block),) if checksum else ()
    return Survey(
        np.array([block.size]), moments, gaps, *bounds, span, sample, each, checksums, limit
    )


def _combine(sampling: tuple[int, np.uint64], surveys: list[Survey]) -> Survey:
    sample, limit = _lowest(concatenate([each.sample for each in surveys]), *sampling)
    limit = min(limit, *(each.limit for each in surveys))
    keys = position_keys(sample.position, sampling[1])
    by_target = list(zip(*(each.footprints for each in surveys), strict=True))
    footprints = {parts: Footprint.merged(parts) for parts in set(by_target)}
    least, greatest = np.stack([each.target_range for each in surveys], axis=1)
    return Survey(
        np.concatenate([each.counts for each in surveys]),
        Moments.pooled([each.moments for each in surveys]),
        np.array([each.gaps for each in surveys]).sum(axis=0),
        np.min([each.low for each in surveys], axis=0),
        np.max([each.high for each in surveys], axis=0),
        np.array([least.min(axis=0), greatest.max(axis=0)]),
        sample.take(np.argsort(keys)[: np.count_nonzero(keys <= limit)]),
        tuple(footprints[parts] for parts in by_target),
        tuple(checksum for each in surveys for checksum in each.checksums),
        limit,
    )


def _lowest(block: Block, size: int, salt: np.uint64) -> tuple[Block, int]:
    """The rows with the lowest keys, and a key up to which none is left out."""
    if size == 0:
        return block.take(np.arange(0)), 0
    if block.size <= size:
        return block, LAST_KEY
    keys = position_keys(block.position, salt)
    # Keys are uniform, so a guess at the cut nearly always leaves few of them to be ordered.
    share = (size + 6 * size**0.5 + 6) / block.size
    few = np.flatnonzero(keys < np.uint64(share * 2**64)) if share < 1 else np.arange(0)
    few = few if len(few) > size else np.arange(block.size)
    keys = keys[few]
    limit = np.partition(keys, size - 1)[size - 1]
    return block.take(few[keys <= limit]), int(limit)
