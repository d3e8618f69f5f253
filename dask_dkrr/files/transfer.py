"""From one file to another: converted, or with predictions."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import pyarrow as pa
import xarray as xr

from ..execution import progress
from ..execution.resources import THREADS
from ..storage import folders
from .formats.arrays import Arrays, with_gaps
from .formats.parquet import Parquet, write_parquet
from .opening import format_of
from .places import Place
from .source import Source, as_dataset
from .variables import Query
from .writing import holds_tables, write_arrays, write_table


def convert(source: Source, out: str, keep: Sequence[str] | None, drop: Sequence[str]) -> list[str]:
    """Copy variables, and return their names."""
    keep, drop = source.find(keep or ()), source.find(drop)
    rows_of_grid = holds_tables(out) and not source.is_table
    every = source.data_names if rows_of_grid else source.copied_names(format_of(out))
    names = [name for name in keep or every if name not in drop]
    if not names:
        raise ValueError(f"No variable of {source.path} is left to convert. Keep at least one.")
    if isinstance(source, Arrays):
        source = Arrays(
            source.path, with_gaps(source.dataset(names).drop_vars(drop, errors="ignore"))
        )
    if source.is_table or holds_tables(out):
        _write_rows(source.copies(names, format_of(out) == "csv"), out, source, "Converting")
    else:
        write_arrays(source.dataset(names), out, "Converting")
    return names


def predict(
    model: Callable[[Any, Any], dict[str, Any]],
    source: Source,
    query: Query,
    where: str | None,
    out: str,
    also: Sequence[str] = (),
) -> list[str]:
    """Write what ``model(data, mask)`` gives by suffix, and return its names in ``out``.

    The data has the features, and ``also`` these variables.
    """
    where = source.find([where])[0] if where else None
    needed = query.needed(source, [*also, *filter(None, [where])])

    def results(data: xr.Dataset) -> xr.Dataset:
        return _as_variables(
            model(data, data.get(where)),
            source.is_table or holds_tables(out) or format_of(out) == "geotiff",
        )

    if not source.is_table:
        result = results(source.dataset(needed))
        result = result if holds_tables(out) else source.arranged(result)
        convert(Arrays(source.path, result), out, None, ())
        return list(map(str, result))

    added: list[str] = []

    def extended() -> Iterator[pa.Table]:
        copies = source.copies(source.copied_names(format_of(out)), format_of(out) == "csv")
        for features, rows in zip(source.batches(needed), copies, strict=True):
            result = results(source.described(as_dataset(features)))
            added[:] = _free_names([str(name) for name in result], source.names)
            for name, values in zip(added, result.values(), strict=True):
                rows = rows.append_column(name, pa.array(values.values, from_pandas=True))
            yield rows

    _write_rows(extended(), out, source, "Predicting")
    return added


def _as_variables(results: dict[str, Any], flat: bool) -> xr.Dataset:
    """If they must be ``flat``, each quantile and each draw is a variable of its own."""
    variables: dict[str, Any] = {}
    for suffix, result in results.items():
        dim = suffix.removeprefix("_")
        for name, values in (
            result.to_dataset() if isinstance(result, xr.DataArray) else result
        ).items():
            if flat and dim in values.dims:
                variables |= {
                    f"{name}{suffix}_{k}": values.sel({dim: k}, drop=True)
                    for k in values[dim].values
                }
            else:
                variables[f"{name}{suffix}"] = values
    return xr.Dataset(variables)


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
        with folders.writing_to(rows := f"{folder}/rows.parquet"):
            write_parquet(map(watched, batches), rows)
        data = Parquet(Place(rows)).exact_copy(gappy)
        with dask.config.set(scheduler=THREADS):  # only this process sees the folder
            write_arrays(data, out, "Writing")
