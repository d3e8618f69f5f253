"""What every open file offers: its variables by name, or its rows in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import xarray as xr

from ..inputs.tabular import require_names
from ..tables.roles import spelled

BATCH_ROWS = 2**18
ROW = "row"  # the dimension of a table


@dataclass(frozen=True)
class Reading:
    """What the user says of a file, where it cannot speak for itself."""

    decode_times: bool = True
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    skip_lines: int | None = None
    missing: Sequence[str] = ()
    categories: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that a model knows
    workdir: str | None = None
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # may be secret


class Source(ABC):
    path: str
    names: list[str]
    categories: Sequence[str] = ()  # variables that hold labels, even if those are digits
    is_table = True
    delimiter, decimal = ",", "."  # for writing these rows as text

    @abstractmethod
    def dataset(self, names: Sequence[str]) -> xr.Dataset:
        """These variables, read lazily if they are large."""

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """These columns as features, in order. There is at least one batch."""

    def copies(self, names: Sequence[str], as_text: bool) -> Iterator[pa.Table]:
        """The same batches, to be written to another file, which may be text."""
        return self.batches(names)

    def copied_names(self, kind: str) -> list[str]:
        """What a copy in the format ``kind`` holds."""
        return self.names

    def described(self, data: xr.Dataset) -> xr.Dataset:
        """Some of the columns, with what the file says of them."""
        return data

    def arranged(self, result: xr.Dataset) -> xr.Dataset:
        """Predictions at these rows, with their dimensions in the order to be written."""
        return result

    def find(self, names: Iterable[str]) -> list[str]:
        """The file's own spelling of names, all of which it must have."""
        found = spelled(names, self.names)
        require_names(found, self.names, self.path)
        return found

    @property
    def data_names(self) -> list[str]:
        """The variables that hold data, as opposed to labelling rows."""
        return self.names

    @property
    def readable_names(self) -> list[str]:
        return self.names


def as_dataset(batch: pa.Table) -> xr.Dataset:
    return xr.Dataset({name: (ROW, as_array(batch[name])) for name in batch.column_names})


def as_array(column: pa.ChunkedArray) -> Any:
    """A column as NumPy, in a type that does not depend on whether it has gaps."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = column.cast(kind.value_type)
    elif pa.types.is_date(kind):
        column = column.cast(pa.timestamp("us"))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy()
