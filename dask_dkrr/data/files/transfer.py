"""From one file to another: converted, or with predictions."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import pyarrow as pa
import xarray as xr

from ...execution import progress
from ...execution.resources import THREADS
from ..tabular import require_names
from .arrays import Arrays
from .formats import format_of
from .parquet import Parquet, write_parquet
from .source import Source, as_dataset
from .variables import Query
from .writing import holds_tables, write_arrays, write_table


def convert(source: Source, out: str, keep: Sequence[str] | None, drop: Sequence[str]) -> list[str]:
    """Copy variables, and return their names."""
    require_names([*(keep or ()), *drop], source.names, source.path)
    every = source.names if source.is_table or not holds_tables(out) else source.data_names
    names = [name for name in keep or every if name not in drop]
    if not names:
        raise ValueError(f"No variable of {source.path} is left to convert. Keep at least one.")
    if isinstance(source, Arrays):
        source = Arrays(source.path, source.data.drop_vars(drop))
    if source.is_table or holds_tables(out):
        _write_rows(source.copies(names, format_of(out) == "csv"), out, source, "Converting")
    else:
        write_arrays(source.dataset(names), out, "Converting")
    return names


def predict(
    model: Callable[[Any, Any], Any], source: Source, query: Query, where: str | None, out: str
) -> list[str]:
    """Write what ``model(X, mask)`` gives, and return the names that it has in ``out``."""
    needed = query.needed(source, [where] if where else [])

    def results(data: xr.Dataset) -> xr.Dataset:
        return _as_variables(model(query.features(data), data.get(where)))

    if not source.is_table:
        result = results(source.dataset(needed))
        convert(Arrays(source.path, result), out, None, ())
        return list(map(str, result))

    added: list[str] = []

    def extended() -> Iterator[pa.Table]:
        copies = source.copies(source.names, format_of(out) == "csv")
        for features, rows in zip(source.batches(needed), copies, strict=True):
            result = results(as_dataset(features))
            added[:] = _free_names([str(name) for name in result], source.names)
            for name, values in zip(added, result.values(), strict=True):
                rows = rows.append_column(name, pa.array(values.values, from_pandas=True))
            yield rows

    _write_rows(extended(), out, source, "Predicting")
    return added


def _as_variables(result: Any) -> xr.Dataset:
    """Predictions, and after them any standard deviations."""
    values, *deviations = (
        part.to_dataset() if isinstance(part, xr.DataArray) else part
        for part in (result if isinstance(result, tuple) else [result])
    )
    return values.assign({f"{name}_std": std for part in deviations for name, std in part.items()})


def _free_names(names: list[str], taken: list[str]) -> list[str]:
    """No column of the input is replaced: in its presence, ``y`` becomes ``y_predicted``."""
    free = []
    for name in names:
        while name in taken or name in free:
            name += "_predicted"
        free.append(name)
    return free


def _write_rows(batches: Iterator[pa.Table], out: str, source: Source, label: str) -> None:
    batches = progress.counted(batches, label)
    if holds_tables(out):
        write_table(batches, out, source)
        return
    gappy: set[str] = set()

    def watched(batch: pa.Table) -> pa.Table:
        gappy.update(name for name in batch.column_names if batch[name].null_count)
        return batch

    # Arrays need their length and their type before their values.
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(map(watched, batches), f"{folder}/rows.parquet")
        data = Parquet(f"{folder}/rows.parquet").exact_copy(gappy)
        with dask.config.set(scheduler=THREADS):  # only this process sees the folder
            write_arrays(data, out, "Writing")
