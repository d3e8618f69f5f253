"""Out-of-core routing of rows to buckets, at random or by place.

Each block becomes one parcel, sorted by bucket. A reader takes its range of buckets from every
parcel, so the graph has no edge between each block and each bucket.
"""

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ..core.arrays import Block, Indices, Matrix
from ..core.record import record
from ..execution.resources import Resources
from ..execution.tasks import identity, label, shared, task, tree_reduce
from ..storage import folders
from ..storage.checkpoints import WorkFile
from ..storage.workspace import Workspace
from .rows import Rows

MOST_BUCKETS = 2**14
LABEL = "Routing rows"

# Gives the rows to send, perhaps with repeats, and the bucket of each.
Assign = Callable[[Block], tuple[Block, Indices]]


@record("held_parcel")
@dataclass(frozen=True, eq=False)
class _HeldParcel:
    offsets: Indices
    records: Matrix

    def read(self, first: int, last: int) -> Matrix:
        return self.records[self.offsets[first] : self.offsets[last]]


@record("parcel_file")
@dataclass(frozen=True)
class _ParcelFile:
    """Each bucket's offset and the CRC-32 of all the records before it, then the records."""

    file: WorkFile
    buckets: int
    rows: int
    columns: int

    @classmethod
    def write(cls, url: str, offsets: Indices, records: Matrix) -> "_ParcelFile":
        checksums = [0]
        for start, stop in itertools.pairwise(offsets.tolist()):
            checksums.append(zlib.crc32(records[start:stop].data, checksums[-1]))
        folders.write_file(url, np.column_stack([offsets, checksums]).data, records.data)
        return cls(WorkFile(url), len(offsets) - 1, *records.shape)

    def read(self, first: int, last: int) -> Matrix:
        index = np.frombuffer(self._words(2 * int(first), 2 * int(last) + 2), np.int64)
        start, before, stop, after = index[[0, 1, -2, -1]].tolist()
        self._require(0 <= start <= stop <= self.rows)
        data = self._words(*(2 * self.buckets + 2 + row * self.columns for row in (start, stop)))
        self._require(zlib.crc32(data, before) == after)
        return np.frombuffer(data).reshape(-1, self.columns)

    def _words(self, start: int, stop: int) -> bytes:
        data = folders.read_file(self.file.url, 8 * start, 8 * stop) if start < stop else b""
        self._require(len(data) == 8 * (stop - start))
        return data

    def _require(self, intact: bool) -> None:
        if not intact:
            raise OSError(f"The scratch file {self.file.url} is damaged. Remove it and run again.")


@record("buckets")
@dataclass(frozen=True, eq=False)
class Buckets:
    counts: Indices  # of rows, in each bucket
    parcels: tuple[_HeldParcel | _ParcelFile, ...]
    n_features: int


@dataclass(frozen=True, eq=False)
class Routed:
    """Buckets as tasks use them."""

    counts: Indices
    sent: Delayed
    history: tuple[Any, ...]

    def apply(
        self, function: Callable[..., object], first: int, last: int, *arguments: object
    ) -> Delayed:
        """``function(block, *arguments)`` on the rows in the buckets ``first:last``."""
        return task(_receive, self.sent, (first, last), function, *arguments, name=label(function))

    def rows(self, like: Rows, function: Callable[..., Block] = identity, *arguments: Any) -> Rows:
        """A block for each bucket that has rows: ``function(block, *arguments)``."""
        filled = np.flatnonzero(self.counts).tolist()
        sources: Any = [(_receive, (self.sent, (b, b + 1), function, *arguments)) for b in filled]
        return Rows(like.table, sources, history=(*self.history, function, arguments))


def route(
    rows: Rows,
    assign: Assign,
    n_buckets: int,
    nbytes: float,
    workspace: Workspace,
    resources: Resources,
) -> Routed:
    """Make one pass that sorts the rows into buckets: in scratch, unless ``nbytes`` are few."""
    folder = workspace.scratch(nbytes, rows, assign, n_buckets)
    work = tree_reduce(_collect, rows.map(_route, shared(assign), n_buckets, folder))
    if resources.remote and folder is None and not workspace.durable:
        # The rows stay on the workers, and do not travel to the client and back.
        (held,) = resources.persist(LABEL, shared(work))
        return Routed(resources.compute(LABEL, task(_counts, held))[0], held, (rows, assign))
    sent = workspace.reduce(LABEL, work, resources)
    return Routed(sent.counts, shared(sent), (rows, assign))


def _route(block: Block, assign: Assign, n_buckets: int, folder: str | None) -> Buckets:
    block, buckets = assign(block)
    # Sixteen-bit keys get a radix sort.
    order = np.argsort(buckets.astype(np.uint16), kind="stable")
    counts = np.bincount(buckets, minlength=n_buckets)
    offsets = np.concatenate([[0], counts.cumsum()])
    records = np.column_stack([block.X, block.y, block.w, block.position]).take(order, axis=0)
    if folder is None or not block.size:
        return Buckets(counts, (_HeldParcel(offsets, records),), block.X.shape[1])
    parcel = _ParcelFile.write(f"{folder}/{block.position.min()}", offsets, records)
    return Buckets(counts, (parcel,), block.X.shape[1])


def _collect(parts: list[Buckets]) -> Buckets:
    parcels = tuple(parcel for part in parts for parcel in part.parcels)
    return Buckets(np.sum([part.counts for part in parts], axis=0), parcels, parts[0].n_features)


def _counts(sent: Buckets) -> Indices:
    return sent.counts


def _receive(
    sent: Buckets, span: tuple[int, int], function: Callable[..., object], *arguments: object
) -> object:
    return function(_unpack(sent, *span), *arguments)


def _unpack(sent: Buckets, first: int, last: int) -> Block:
    records = np.concatenate([parcel.read(first, last) for parcel in sent.parcels])
    d = sent.n_features
    parts = records[:, :d], records[:, d:-2], records[:, -2], records[:, -1].astype(np.int64)
    return Block(*map(np.ascontiguousarray, parts))
