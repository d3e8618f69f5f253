"""The one table that several Parquet files make, with the columns that their folders name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from dask.utils import natural_sort_key

from ..places import Place

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def table_files(places: Sequence[Place]) -> tuple[list[Any], pa.Schema]:
    """The files in order, and a schema that holds all of their columns without loss."""
    first = places[0]
    system = None if first.is_local else first.system
    # An empty schema keeps Arrow from opening a file that it would not name in an error.
    listings = [ds.dataset(p.inner_path, pa.schema([]), filesystem=system) for p in places]
    paths = [path for each in listings for path in sorted(each.files, key=natural_sort_key)]
    if not paths:
        raise ValueError(f"{first.path} holds no Parquet file. Check the path.")
    # Folders above what was asked for say nothing of the table.
    root = first.inner_path if len(places) == 1 else posixpath.commonpath(paths)
    keys = [_keys(path.removeprefix(root)) for path in paths]
    files = [ds.ParquetFileFormat().make_fragment(p, listings[0].filesystem) for p in paths]
    schemas = [_schema(file, first.path if paths == [root] else file.path) for file in files]
    try:
        schema = pa.unify_schemas(_alike(schemas), promote_options="permissive")
        for name in dict.fromkeys(name for found in keys for name in found):
            if name not in schema.names:
                schema = schema.append(pa.field(name, _kind([found.get(name) for found in keys])))
        return [_keyed(*pair, schema) for pair in zip(files, keys, strict=True)], schema
    except pa.ArrowException as error:
        raise ValueError(
            f"The files of {first.path} disagree on a column ({error}). Give it one type in all."
        ) from error


def _keys(path: str) -> dict[str, str | None]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", path)
    return {unquote(name): None if text == _NO_VALUE else unquote(text) for name, text in pairs}


def _kind(values: list[str | None]) -> pa.DataType:
    """Digits are a number only if nothing is lost by that: 01234 is not 1234."""
    plain = all(value is None or re.fullmatch(r"0|-?[1-9]\d{0,14}", value) for value in values)
    return pa.int64() if plain else pa.string()


def _schema(file: Any, name: str) -> pa.Schema:
    try:
        return file.physical_schema
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} is not a whole Parquet file. Write it again.") from error


def _alike(schemas: list[pa.Schema]) -> list[pa.Schema]:
    """Arrow will not join labels that only some files store as a dictionary."""
    coded = defaultdict(set)
    for schema in schemas:
        for field in schema:
            coded[field.name].add(pa.types.is_dictionary(field.type))

    def plain(field: pa.Field) -> pa.Field:
        mixed = len(coded[field.name]) > 1 and pa.types.is_dictionary(field.type)
        return field.with_type(field.type.value_type) if mixed else field

    return [pa.schema(map(plain, schema), schema.metadata) for schema in schemas]


def _keyed(file: Any, keys: dict[str, str | None], schema: pa.Schema) -> Any:
    """The file, with the values that its folders give to the columns that it lacks."""
    known = [
        ds.field(name) == pa.scalar(text).cast(schema.field(name).type)
        for name, text in keys.items()
        if text is not None and name not in file.physical_schema.names
    ]
    if not known:
        return file
    return file.format.make_fragment(file.path, file.filesystem, reduce(and_, known))
