"""The first pass over a table, by which later passes, and later runs, know its rows again."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..core.arrays import Block
from ..core.checksums import Checksum
from ..execution.resources import Resources
from ..features.schema import Features
from ..storage.workspace import Workspace
from ..tables.chunks import Chunks
from ..tables.table import Table
from .gaps import warn_of_lost_rows
from .holding import held, held_bytes
from .rows import CHANGED, Rows, block_chunks, block_rows
from .survey import Survey, survey


@dataclass(frozen=True)
class Scan:
    """Rows, the blocks in which they are read, and their survey."""

    rows: Rows
    chunks: Chunks
    survey: Survey

    @classmethod
    def of(
        cls,
        table: Table,
        features: Features,
        whole_chunks: bool,
        sampling: tuple[int, int],
        workspace: Workspace,
        resources: Resources,
    ) -> "Scan":
        """``sampling`` is the size of the survey's sample, and the seed."""
        chunks = block_chunks(table, resources, whole_chunks)
        rows = _rows(table, features, chunks, workspace, resources)
        checksum = partial(Checksum.of, digest=workspace.durable)
        summing = (
            checksum if workspace.durable or _may_change(table, workspace, resources) else None
        )
        surveyed = rows
        if resources.remote and not _lazy(table):
            # Sending rows takes longer than surveying them.
            surveyed, resources = Rows.in_chunks(table, features, chunks), Resources.here()
        work = partial(survey, surveyed, *sampling, summing)
        found = workspace.reduce("Surveying", work(quick=True), resources)
        if found.sample.size < min(sampling[0], found.size):
            found = replace(workspace.reduce("Sampling", work(), resources), extra_passes=1)
        if table.targets and (more := warn_of_lost_rows(table, features, found.size, resources)):
            found = replace(found, extra_passes=found.extra_passes + more)
        return cls(rows, chunks, found)

    @property
    def identity(self) -> tuple[Any, ...]:
        table, digest = (
            self.rows.table,
            sum(checksum.digest for checksum in self.survey.checksums) % 2**64,
        )
        return digest, table.caller_chunks(), table.shuffled

    def resumed(self, features: Features, workspace: Workspace, resources: Resources) -> "Scan":
        """The blocks of the first run, as its checkpoints are of those, if they fit in memory.

        From here on, a block that is not as the survey found it is an error.
        """
        table, rows = self.rows.table, self.rows
        largest = block_rows(table.size, table.row_bytes, replace(resources, planned_slots=1))
        room = "blocks", bool(table.targets), round(math.log2(largest))
        chunks, found = workspace.first(room, (self.chunks, self.survey))
        if chunks != self.chunks:
            rows = _rows(table, features, chunks, workspace, resources)
        if _may_change(table, workspace, resources):
            pairs = zip(rows.sources, found.checksums, strict=True)
            sources = [
                (partial(_unchanged, checksum, read), where) for (read, where), checksum in pairs
            ]
            rows = replace(rows, sources=list(sources))
        return Scan(rows, chunks, found)


def _rows(
    table: Table, features: Features, chunks: Chunks, workspace: Workspace, resources: Resources
) -> Rows:
    """Small inputs are kept as blocks, and larger ones that fit as they were decoded."""
    small = not workspace.spills(table.size * table.row_bytes)
    if small and (resources.remote or (_lazy(table) and not workspace.durable)):
        return Rows.in_chunks(table, features, chunks).held(resources)
    source = held(table, resources) if _read_once(table, workspace, resources) else table
    return replace(Rows.in_chunks(source, features, chunks), table=table)


def _lazy(table: Table) -> bool:
    return any(field.lazy for field in table.fields)


def _read_once(table: Table, workspace: Workspace, resources: Resources) -> bool:
    """A table without targets is of unlabelled rows, for which the plan has no room."""
    return bool(table.targets) and not workspace.durable and held_bytes(table, resources) > 0


def _may_change(table: Table, workspace: Workspace, resources: Resources) -> bool:
    return _lazy(table) and not _read_once(table, workspace, resources)


def _unchanged(checksum: Checksum, read: Callable[..., Block], *arguments: Any) -> Block:
    """Zarr reads a chunk that is gone as its fill value, without an error."""
    block = read(*arguments)
    if not checksum.matches(block):
        raise OSError(CHANGED)
    return block
