"""Cutting a grid of rows into regions, and joining them."""

import itertools
import math

Chunks = tuple[tuple[int, ...], ...]
Region = tuple[slice, ...]


def regions(chunks: Chunks) -> list[Region]:
    edges = (itertools.pairwise([0, *itertools.accumulate(sizes)]) for sizes in chunks)
    return list(itertools.product(*([slice(*pair) for pair in pairs] for pairs in edges)))


def subdivided(chunks: Chunks, rows: int) -> Chunks:
    """The same regions, with those of well over ``rows`` rows cut up."""
    cut = list(chunks)
    for axis, sizes in enumerate(chunks):
        if (parts := math.prod(map(max, cut)) // rows) > 1:
            extent = math.ceil(max(sizes) / parts)
            cut[axis] = tuple(run for size in sizes for run in runs(size, extent))
    return tuple(cut)


def coarsened(chunks: Chunks, rows: int) -> Chunks:
    """The same regions, with neighbours joined as long as they have at most ``rows`` rows."""
    joined = list(chunks)
    for axis, sizes in reversed(list(enumerate(chunks))):
        if (parts := rows // max(1, math.prod(map(max, joined)))) > 1:
            joined[axis] = merged(sizes, parts * max(sizes))
    return tuple(joined)


def runs(n: int, extent: int) -> tuple[int, ...]:
    return (extent,) * (n // extent) + (n % extent,) * bool(n % extent) or (0,)


def merged(sizes: tuple[int, ...], extent: int) -> tuple[int, ...]:
    joined = [sizes[0]]
    for size in sizes[1:]:
        if extent and joined[-1] + size <= extent:
            joined[-1] += size
        else:
            joined.append(size)
    return tuple(joined)
