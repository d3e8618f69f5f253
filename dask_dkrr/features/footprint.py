"""Where the data were, in bounded memory: the places themselves if few, or else a map of cells.

A cell's side is the least power of two at which the data's range fits the map, and cells wrap
around the map's edges. So maps of any blocks merge into the map that all rows at once would give.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.compiler import compiled
from ..core.moments import extremes
from ..core.record import record
from .encodings import EARTH_RADIUS, Encoding, SphereFeature

EXACT_NUMBERS = 2**15  # as many bytes as a map has
MAP_BITS = 21  # 256 kB
AXIS_BITS = 16
MOST_AXES = 10

Bounds = tuple[Vector, Vector]


@record("place")
@dataclass(frozen=True, eq=False)
class Place:
    """The coordinates in which distance is measured, and a feature that has their units."""

    columns: tuple[int, ...]
    feature: Encoding

    @property
    def spherical(self) -> bool:
        return isinstance(self.feature, SphereFeature)

    def points(self, X: Matrix) -> Matrix:
        return X if len(self.columns) == X.shape[1] else X.take(self.columns, axis=1)

    def footprint(self, X: Matrix, bounds: Bounds | None = None) -> "Footprint | None":
        """None if there are too many coordinates for a map. ``bounds`` are the extremes of X."""
        if len(X) * len(self.columns) <= EXACT_NUMBERS:
            return Footprint(self, self.points(X).copy()) if self.columns else None
        if len(self.columns) > MOST_AXES:
            return None
        chart = self.charted(self.points(X))
        return Footprint(self, None, CellMap.of(chart, bounds if chart is X else None))

    def charted(self, points: Matrix) -> Matrix:
        return _flattened(points) if self.spherical else points


@record("cell_map")
@dataclass(frozen=True, eq=False)
class CellMap:
    low: Vector
    high: Vector
    bits: Vector

    @classmethod
    def of(cls, points: Matrix, bounds: Bounds | None = None) -> "CellMap":
        return cls._blank(*(bounds or extremes(points)))._marked(points)

    @classmethod
    def merged(cls, maps: Sequence["CellMap"]) -> "CellMap":
        low, high = np.min([m.low for m in maps], axis=0), np.max([m.high for m in maps], axis=0)
        whole = cls._blank(low, high)
        for part in maps:
            if np.array_equal(part.sides, whole.sides):
                np.bitwise_or(whole.bits, part.bits, out=whole.bits)
            else:
                whole._marked(part.centres())
        return whole

    @classmethod
    def _blank(cls, low: Vector, high: Vector) -> "CellMap":
        return cls(low, high, np.zeros(2 ** _depths(len(low)).sum() // 8, np.uint8))

    def _marked(self, points: Matrix) -> "CellMap":
        _mark(self.bits, points, 1 / self.sides, _depths(len(self.low)))
        return self

    @cached_property
    def sides(self) -> Vector:
        cells = 2.0 ** _depths(len(self.low))
        finest = np.maximum(np.maximum(-self.low, self.high) * 2.0**-50, 2.0**-1000)
        sides = 2.0 ** (np.frexp(np.maximum(self.high / cells - self.low / cells, finest))[1] - 1)
        while (wide := self.high // sides - self.low // sides >= cells).any():
            sides[wide] *= 2
        return sides

    def centres(self) -> Matrix:
        cells = np.flatnonzero(np.unpackbits(self.bits, bitorder="little").view(bool))
        first = (self.low // self.sides).astype(np.int64)
        return _centres(cells, first, self.sides, _depths(len(self.low)))


@record("footprint")
@dataclass(frozen=True, eq=False)
class Footprint:
    place: Place
    points: Matrix | None
    cells: CellMap | None = None

    @classmethod
    def merged(cls, parts: Sequence["Footprint | None"]) -> "Footprint | None":
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        place, maps = known[0].place, [part.cells for part in known if part.cells]
        exact = [part.points for part in known if part.points is not None]
        if not maps and sum(points.size for points in exact) <= EXACT_NUMBERS:
            return cls(place, np.concatenate(exact))
        if len(place.columns) > MOST_AXES:
            return None
        maps += [CellMap.of(place.charted(points)) for points in exact if len(points)]
        return cls(place, None, CellMap.merged(maps))

    @property
    def resolution(self) -> float:
        """How far a row may be from the place that stands for it."""
        if self.cells is None:
            return 0.0
        # A unit of the sphere's chart is at most two radians.
        return math.hypot(*self.cells.sides) / 2 * (2 * EARTH_RADIUS if self.place.spherical else 1)

    def reach(self, max_distance: Any) -> float:
        """The distance to search, so that no row within ``max_distance`` of the data is missed."""
        feature = self.place.feature
        try:
            distance = feature.length(max_distance)
        except (ValueError, TypeError):
            distance = math.nan
        if not distance >= 0:
            raise ValueError(
                f"max_distance={max_distance!r} is not valid. Give a positive number in the "
                "features' own units, which are km on the sphere."
            )
        if distance < self.resolution:
            least = feature.own_units(float(f"{self.resolution * 1.01:.3g}"))
            raise ValueError(
                f"max_distance={max_distance!r} is finer than the model's record of where its data "
                f"were. Give {least!r} or more, or mask the prediction with where=."
            )
        reach = distance + self.resolution
        if self.place.spherical:
            reach = 2 * EARTH_RADIUS * math.sin(min(reach / (2 * EARTH_RADIUS), math.pi / 2))
        return reach * (1 + 1e-9) + 1e-150  # the search leaves out its own bound

    def within(self, X: Matrix, reach: float) -> Vector:
        return np.isfinite(self._tree.query(self.place.points(X), distance_upper_bound=reach)[0])

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and seldom needed

        points = self.points
        if self.cells is not None:
            points = self.cells.centres()
            points = _unflattened(points) if self.place.spherical else points
        return KDTree(points, leafsize=32, balanced_tree=False)


def _depths(axes: int) -> Indices:
    """The map's bits, shared among its axes."""
    return np.minimum((MAP_BITS + np.arange(axes)[::-1]) // axes, AXIS_BITS)


@compiled
def _mark(bits: Vector, points: Matrix, scales: Vector, depths: Indices) -> None:
    batch = 1024  # an axis at a time, on rows that stay in the cache
    cells = np.empty(batch, np.int64)
    for start in range(0, len(points), batch):
        some = points[start : start + batch]
        cells[:] = 0
        for k in range(points.shape[1]):
            scale, depth = scales[k], depths[k]
            for i in range(len(some)):
                along = np.int64(np.floor(some[i, k] * scale)) & ((1 << depth) - 1)
                cells[i] = cells[i] << depth | along
        for i in range(len(some)):
            bits[np.uint64(cells[i] >> 3)] |= 1 << (cells[i] & 7)


@compiled
def _centres(cells: Indices, first: Indices, sides: Vector, depths: Indices) -> Matrix:
    out = np.empty((len(cells), len(first)))
    for i in range(len(cells)):
        rest = cells[i]
        for k in range(len(first) - 1, -1, -1):
            along = first[k] + ((rest - first[k]) & ((1 << depths[k]) - 1))
            out[i, k] = (along + 0.5) * sides[k]
            rest >>= depths[k]
    return out


@compiled
def _flattened(points: Matrix) -> Matrix:
    """Stand-ins for longitude in (-2, 2) and latitude in (-1, 1) that need no arc tangent."""
    flat, out, inside = points.ravel(), np.empty(2 * len(points)), 1 - 2.0**-40
    for i in range(len(points)):  # fixed strides let this vectorise
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        turn = 1 - x / (abs(x) + abs(y) + 1e-300)
        out[2 * i] = inside * (turn if y >= 0 else -turn)
        out[2 * i + 1] = inside * z / (abs(z) + np.sqrt(x * x + y * y))
    return out.reshape(-1, 2)


def _unflattened(chart: Matrix) -> Matrix:
    turn, z = chart.T
    x = 1 - np.abs(turn)
    y = np.copysign(1 - np.abs(x), turn)
    level = 1 - np.abs(z)
    scale = EARTH_RADIUS / np.hypot(level, z)
    across = scale * level / np.hypot(x, y)
    return np.column_stack([x * across, y * across, z * scale])
