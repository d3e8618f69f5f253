"""Groups, such as tracks, that agree with themselves and not with those around them."""

import numpy as np

from ...core.arrays import Block, Indices, Vector
from ...observations.screening import Neighbourhood
from ...solvers.left_out import left_out
from ...solvers.neighbours import merge_duplicates, nearest, search_tree

FEWEST_GROUPS = 8  # with fewer, nothing says which of two is wrong
FOLDS = 8
PROBES, FEWEST_PROBES = 4000, 5
NEIGHBOURS = 48
DISCORD = 4.5  # times the usual group's misses: beyond what a group's luck gives
MOST_BAD_SHARE = 0.2  # of the groups: with more, it is the model that is wrong
MOST_ROUNDS = 6


def discordant(near: Neighbourhood, labels: Vector) -> Vector:
    """Their labels. The worst goes first, as it also spoils the predictions of its neighbours."""
    names, group = np.unique(labels, return_inverse=True)
    bad = np.zeros(len(names), bool)
    if len(names) < FEWEST_GROUPS:
        return names[bad]
    order = np.argsort(group, kind="stable")  # the rows are in random order
    rank = np.arange(len(group)) - group[order].searchsorted(group[order])
    probes = order[rank < max(PROBES // len(names), 2 * FEWEST_PROBES)]
    within = _medians(np.abs(near.scores(near.all_misses())), group, len(names))
    judged = np.bincount(group[probes]) >= FEWEST_PROBES
    for _ in range(MOST_ROUNDS * judged.any()):
        across = _medians(_scores(near, group, bad, probes), group[probes], len(names))
        # In rough country, a group misses its own rows too.
        discord = judged * across / (np.maximum(np.median(across[judged]), within) + 1e-300)
        # The worst has also misled tuning, so milder ones must wait for a better kernel.
        now = discord > DISCORD
        now &= across > across[now].max(initial=0) / (4 if bad.any() else 2)
        if np.array_equal(now, bad) or now.mean() > MOST_BAD_SHARE:
            break
        bad = now
    return names[bad]


def _scores(near: Neighbourhood, group: Indices, bad: Indices, probes: Indices) -> Vector:
    """The size of each probe's miss, when it is predicted from other groups."""
    rows, out = near.rows, np.zeros(len(probes))
    for fold in range(FOLDS):
        others = merge_duplicates(rows.take((group % FOLDS != fold) & ~bad[group]))
        asked = rows.take(probes[mine := group[probes] % FOLDS == fold])
        around = nearest(search_tree(others.X), asked.X, min(NEIGHBOURS, others.size))[1]
        members = np.column_stack([around, others.size + np.arange(asked.size)])
        both = Block(*map(np.concatenate, zip(others, asked, strict=True)))
        cells = (
            members.ravel(),
            members.shape[1] * np.arange(asked.size + 1),
            members.ravel() >= others.size,
        )
        predicted, surface = left_out(near.profile, both.X, both.y, near.ridge / both.w, *cells)
        out[mine] = np.abs(asked.y - predicted).max(axis=1) / np.sqrt(
            surface + near.ridge / asked.w
        )
    return out


def _medians(values: Vector, group: Indices, count: int) -> Vector:
    sizes = np.bincount(group, minlength=count)
    return values[np.lexsort((values, group))][sizes.cumsum() - sizes + sizes // 2]
