"""One description of every kind of input: arrays laid over a grid of rows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from . import zarr_arrays
from .chunks import Chunks, Region, merged, regions, runs
from .columns import Columns, unmasked
from .dask_arrays import delayed_blocks, rechunked, recut
from .projections import Projection
from .roles import Sign, sign_of
from .sparse import SparseRows

MOST_DECODES = 4  # of one chunk, in a pass


@dataclass(frozen=True)
class Layout:
    """How an array lies on the grid: its leading dimensions run along ``axes``.

    Several columns are either a further, last dimension (``wide``) or the fields of a record.
    """

    names: tuple[str, ...]
    axes: tuple[int, ...] = (0,)
    wide: bool = False
    picks: tuple[int, ...] | None = None  # the columns that ``names`` stand for, if not all

    def columns(self, piece: Any, ndim: int) -> Columns:
        """The columns of a piece of the array, shaped to broadcast over a grid of ``ndim`` axes."""
        borrowed, piece = isinstance(piece, np.ndarray), unmasked(piece).view()
        if borrowed:  # then it is copied, so that no model changes with the caller's array
            piece.flags.writeable = False
        parts: Columns = [piece]
        if piece.dtype.names:
            parts = [piece[name] for name in piece.dtype.names]
        elif self.wide:
            parts = piece.transpose(-1, *range(piece.ndim - 1))
        if self.picks is not None:
            parts = [parts[pick] for pick in self.picks]
        absent = [axis for axis in range(ndim) if axis not in self.axes]
        return [np.expand_dims(part, absent) for part in parts] if absent else parts


@dataclass(frozen=True)
class Field:
    """A NumPy, Dask or Zarr array, or an xarray variable that reads from a file on demand."""

    array: Any
    layout: Layout
    attrs: dict[str, Any] = field(default_factory=dict)
    categorical: tuple[str, ...] = ()  # the columns whose type says that they are categories
    held: bool = False  # whether it is a Dask array whose blocks are in memory
    copies: int = 4  # of a chunk, in memory while it is read and cut up

    @property
    def dtypes(self) -> list[np.dtype[Any]]:
        dtype, layout = self.array.dtype, self.layout
        picks = layout.picks or range(len(layout.names))
        return [dtype[pick] if dtype.names else dtype for pick in picks]

    def only(self, wanted: Collection[str]) -> "Field":
        layout = self.layout
        picks = zip(layout.names, layout.picks or range(len(layout.names)), strict=True)
        kept = {name: pick for name, pick in picks if name in wanted}
        if len(kept) == len(layout.names):
            return self
        return replace(self, layout=replace(layout, names=tuple(kept), picks=tuple(kept.values())))

    @property
    def lazy(self) -> bool:
        return not isinstance(self.array, np.ndarray | SparseRows)

    @property
    def unread(self) -> bool:
        return self.lazy and not self.held

    @property
    def chunks(self) -> Chunks | None:
        """The units in which the array is read, if it has any."""
        match self.array:
            case da.Array():
                return self.array.chunks
            case zarr.Array():
                sizes = self.array.shards or self.array.chunks
            case xr.Variable() if preferred := self.array.encoding.get("preferred_chunks"):
                sizes = tuple(preferred.get(dim, 1) for dim in self.array.dims)
            case _:
                return None
        return da.core.normalize_chunks(sizes, self.array.shape)

    def as_dask(self, chunks: Chunks) -> da.Array:
        """The array with one block for each region of the grid."""
        wanted: Any = (*(chunks[axis] for axis in self.layout.axes), *((-1,) * self.layout.wide))
        if self.held:
            return recut(self.array, wanted)
        if isinstance(self.array, da.Array):
            if math.isnan(self.array.size):
                return self.array.rechunk({1: -1} if self.layout.wide else {})
            return rechunked(self.array, wanted)
        if isinstance(self.array, zarr.Array):
            read = self.chunks if self._splits_chunks(chunks) else wanted
            array = da.from_array(self.array, read, name=False, getitem=zarr_arrays.read)
            return rechunked(array, wanted)
        if isinstance(self.array, xr.Variable):
            return self.array.chunk(dict(zip(self.array.dims, wanted, strict=True))).data
        meta = np.empty((0,) * self.array.ndim, self.array.dtype)
        return da.from_array(self.array, wanted, name=False, meta=meta)

    def through_dask(self, chunks: Chunks) -> bool:
        return isinstance(self.array, da.Array) or self._splits_chunks(chunks)

    def piece(self, region: Region) -> Any:
        """Something that ``np.asarray`` reads."""
        selection = tuple(region[axis] for axis in self.layout.axes)
        if isinstance(self.array, zarr.Array):
            return zarr_arrays.Unread(self.array, selection)
        return self.array[selection]

    def _splits_chunks(self, chunks: Chunks) -> bool:
        """Whether reading region by region would decode the same Zarr chunk many times.

        A few times is better than once in a task of its own, whose results pile up on workers.
        """
        if not isinstance(self.array, zarr.Array):
            return False
        sizes = zip(self.layout.axes, self.array.chunks, self.array.shape, strict=False)
        return any(min(size, n) > MOST_DECODES * max(chunks[axis]) for axis, size, n in sizes)


@dataclass(frozen=True)
class Table:
    """Features, targets and weights over a grid of rows; most inputs have a grid of one axis."""

    shape: tuple[int, ...]
    features: Sequence[Field]
    targets: Sequence[Field] = ()
    weights: Sequence[Field] = ()  # none or one; at prediction, the mask
    named: bool = False  # whether the features' names came with the data
    shuffled: bool = False  # whether the rows are known to be in random order
    ignored: Mapping[str, str] = field(default_factory=dict)  # what X also has, and why not
    n_coordinates: int = 0  # of a row's features, once they are encoded
    host_chunks: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # of what X came from
    projection: Projection | None = None  # of the features that hold a place

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fields(self) -> list[Field]:
        return [*self.features, *self.targets, *self.weights]

    @property
    def row_bytes(self) -> int:
        """The size of a row in a block, with its weight and position."""
        features = max(self.n_coordinates, len(names_of(self.features)))
        return 8 * (features + len(names_of(self.targets)) + 2)

    @property
    def chunk_copies(self) -> int:
        return max(source.copies for source in self.fields)

    @property
    def from_dask(self) -> bool:
        return bool(self.host_chunks) or any(isinstance(s.array, da.Array) for s in self.fields)

    @property
    def spans(self) -> set[int]:
        """The axes along which some feature varies."""
        return {axis for source in self.features for axis in source.layout.axes}

    @property
    def categorical(self) -> set[str]:
        return {name for source in self.features for name in source.categorical}

    def dtypes(self) -> dict[str, np.dtype[Any]]:
        dtypes = (dtype for source in self.features for dtype in source.dtypes)
        return dict(zip(names_of(self.features), dtypes, strict=True))

    def signs(self) -> dict[str, Sign | None]:
        return {name: sign_of(name, s.attrs) for s in self.features for name in s.layout.names}

    def units(self) -> dict[str, str]:
        stated = (source for source in self.features if "units" in source.attrs)
        return {
            name: str(source.attrs["units"]) for source in stated for name in source.layout.names
        }

    def only(self, names: Collection[str]) -> "Table":
        """The same rows, with no other features than these."""
        narrowed = (source.only(names) for source in self.features)
        return replace(self, features=[source for source in narrowed if source.layout.names])

    def with_fields(self, fields: Sequence[Field]) -> "Table":
        """The same table, with another in place of each of :attr:`fields`."""
        x, y = len(self.features), len(self.features) + len(self.targets)
        return replace(self, features=fields[:x], targets=fields[x:y], weights=fields[y:])

    def pieces(self, chunks: Chunks) -> list[list[Any]]:
        """For each region, in order, each field's piece of it, or a Delayed of that."""
        fields = self.fields
        arrays = {i: f.as_dask(chunks) for i, f in enumerate(fields) if f.through_dask(chunks)}
        blocks = dict(zip(arrays, delayed_blocks(list(arrays.values())), strict=True))

        def block(i: int, place: tuple[int, ...]) -> Any:
            layout = fields[i].layout
            return blocks[i][(*(place[axis] for axis in layout.axes), *(0,) * layout.wide)]

        return [
            [block(i, place) if i in blocks else f.piece(region) for i, f in enumerate(fields)]
            for place, region in zip(np.ndindex(*map(len, chunks)), regions(chunks), strict=True)
        ]

    def native_chunks(self) -> list[tuple[int, ...] | None]:
        """The caller's chunks along each axis, from the array that spans the most axes."""
        chunks = [self.host_chunks.get(axis) for axis in range(len(self.shape))]
        for source in sorted(self.fields, key=lambda source: -len(source.layout.axes)):
            for axis, sizes in zip(source.layout.axes, source.chunks or (), strict=False):
                chunks[axis] = chunks[axis] or sizes
        return chunks

    def caller_chunks(self) -> Chunks:
        """The same, with a single chunk along an axis that has none."""
        native = zip(self.shape, self.native_chunks(), strict=True)
        return tuple(sizes or (n,) for n, sizes in native)

    def unordered(self) -> "Table":
        return replace(self, shuffled=False)

    def chunks(self, rows: int, merge: bool = True, split: bool = True) -> Chunks:
        """Regions of about ``rows`` rows that follow the caller's chunks where they can."""
        native = self.native_chunks()
        extents = [max(max(sizes), 1) if sizes else 1 for sizes in native]
        too_large = split and math.prod(extents) > 2 * rows
        for axis in range(len(extents)) if too_large else ():
            extents[axis] = math.ceil(extents[axis] / math.ceil(math.prod(extents) / rows))
        for axis in reversed(range(len(extents))):
            if native[axis] is None or (merge and not too_large):
                grown = extents[axis] * max(1, rows // math.prod(extents))
                extents[axis] = max(1, min(grown, self.shape[axis]))
        return tuple(
            runs(n, extent) if sizes is None or too_large else merged(sizes, extent * merge)
            for n, sizes, extent in zip(self.shape, native, extents, strict=True)
        )


def names_of(fields: Sequence[Field]) -> tuple[str, ...]:
    return tuple(name for source in fields for name in source.layout.names)
