"""CSV files. DuckDB finds the dialect and holds the cells as text, spilling to disk if need be."""

import functools
import gzip
import re
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa
import xarray as xr

from ....execution.resources import local_threads
from ....storage import folders
from ....storage.workspace import Workspace
from ....tables.roles import spelled
from ...places import Place
from ...source import BATCH_ROWS, Reading, Source, as_dataset
from ..parquet import Parquet, write_parquet
from .meanings import LIKE_A_VALUE, NO_VALUE, NUMBER, Column, Meaning, first_row, quoted

MEMORY = 2**29
PREVIEW_ROWS = 200
HALVED = r"^[^,]*\d,\d+;"
TOTAL = r"(?i)^\W*((grand )?totals?|sum|mean|average):?([,;|\t]|$)"
ROW_LABELS = r"|Unnamed: 0(\.\d+)?"  # the second is what pandas makes of the first
SPARE_COLUMNS = 2  # to notice rows that are too long


class Csv(Source):
    def __init__(self, place: Place, reading: Reading, cleanup: ExitStack) -> None:
        _require_intact(place)
        self._place, path = place, place.path
        self.path, self._reading, self._cleanup = path, reading, cleanup
        settings: dict[str, Any] = {
            "temp_directory": cleanup.enter_context(tempfile.TemporaryDirectory()),
            "memory_limit": f"{MEMORY}B",
            "threads": min(local_threads(), 4),
            "autoinstall_known_extensions": False,
        }
        self._database = cleanup.enter_context(duckdb.connect(config=settings))
        self._database.sql("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            width = self._load(reading.delimiter)
        except (
            duckdb.InvalidInputException,
            duckdb.ConversionException,
            duckdb.BinderException,
        ) as error:
            raise ValueError(
                f"{path} cannot be read as a table of {reading.encoding} text. If it is one in "
                "another encoding, add --encoding latin-1 or utf-16; or give its --delimiter. "
                f"({' '.join(str(error).split('Possible')[0].split())[:300]})"
            ) from error
        self._keys = self._find_table(width)
        self.names = list(self._keys)
        levels = dict(
            zip(spelled(reading.levels, self.names), reading.levels.values(), strict=True)
        )
        reading = replace(reading, categories=self.find(reading.categories), levels=levels)
        columns = {n: Column(self._database, key, n, reading) for n, key in self._keys.items()}
        proved = {column.decimal for column in columns.values()} - {None}
        mark = reading.decimal or (next(iter(proved)) if len(proved) == 1 else None)
        self.decimal = mark or "."
        # Unless something speaks of decimal commas, 1.234 is a fraction. 1,234 is always in doubt.
        doubtful = "[,]" if not proved and self.delimiter != ";" else "[.,]"
        self._meaning = functools.cache(lambda name: columns[name].meaning(mark, doubtful))

    @property
    def data_names(self) -> list[str]:
        empty = [name for name in self.names if self._meaning(name).is_empty]
        if empty and len(empty) < len(self.names):
            warnings.warn(f"Left out empty columns: {', '.join(map(repr, empty))}.", stacklevel=2)
        return [
            name for name in self.names if not re.fullmatch(ROW_LABELS, name) and name not in empty
        ]

    @property
    def readable_names(self) -> list[str]:
        return [name for name in self.names if not self._meaning(name).fault]

    def dataset(self, names: Sequence[str]) -> xr.Dataset:
        (rows,) = first_row(self._database, "SELECT count(*) FROM cells")
        workspace = self._cleanup.enter_context(Workspace(self._reading.workdir, MEMORY))
        folder = workspace.scratch(8 * rows * len(names))
        if folder is None:
            return as_dataset(pa.concat_tables(self.batches(names)))
        url, batches = f"{folder}/table.parquet", self.batches(names)
        self._cleanup.callback(folders.remove, folder)
        folders.filesystem(url).makedirs(folder, exist_ok=True)
        with folders.writing_to(url):
            write_parquet(batches, url)
        return Parquet(Place(url)).dataset(names)

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        return self._select({name: self._meaning(name).checked() for name in names})

    def copies(self, names: Sequence[str], as_text: bool) -> Iterator[pa.Table]:
        """Cells stay as they were written wherever reading them would change or refuse them."""

        def copy(name: str, meaning: Meaning) -> str:
            if meaning.in_unknown_zone and not as_text:
                meaning.checked()
            verbatim = as_text or meaning.is_code or meaning.fault
            if meaning.fault and not as_text:
                warnings.warn(f"Copied as text. {meaning.fault}", stacklevel=2)
            return f"nullif({self._keys[name]}, '')" if verbatim else meaning.sql

        return self._select({name: copy(name, self._meaning(name)) for name in names})

    def _select(self, columns: dict[str, str]) -> Iterator[pa.Table]:
        query = f"SELECT {', '.join(columns.values())} FROM cells"
        reader = self._database.cursor().sql(query).to_arrow_reader(BATCH_ROWS)
        yield from (pa.table(batch).rename_columns(list(columns)) for batch in reader)

    def _load(self, delimiter: str | None) -> int:
        """Fill the table ``lines``: an empty cell is '', and one that a line lacks is NULL."""
        reading, url = self._reading, self._place.url
        if not self._place.is_local:
            self._database.register_filesystem(self._place.system)
        else:
            url = re.sub(r"[*?\[]", r"[\g<0>]", url)  # DuckDB takes every path for a pattern
        options = (
            f"{quoted(url)}, header = false, null_padding = true, strict_mode = false, "
            f"parallel = false, encoding = {quoted(reading.encoding)}"
            + (f", skip = {reading.skip_lines}" if reading.skip_lines else "")
        )
        given = f", delim = {quoted(delimiter)}" if delimiter else ""
        sniffed = f"sniff_csv({options}{given}, all_varchar = true, ignore_errors = true)"
        self.delimiter, found = first_row(
            self._database, f"SELECT Delimiter, len(Columns) FROM {sniffed}"
        )
        width = found + SPARE_COLUMNS
        columns = ", ".join(f"c{j}: 'VARCHAR'" for j in range(width))
        self._database.sql(
            f"CREATE OR REPLACE TABLE lines AS FROM read_csv({options}, auto_detect = false, "
            f"delim = {quoted(self.delimiter)}, quote = '\"', escape = '\"', nullstr = chr(1), "
            f"hive_partitioning = false, columns = {{{columns}}})"
        )
        # Under a title, decimal commas can outnumber the semicolons and pass for the delimiter.
        halved = (
            f"SELECT avg(regexp_matches(concat(c0, ',', c1), {quoted(HALVED)})::INT) "
            f"FROM (FROM lines LIMIT {PREVIEW_ROWS})"
        )
        if not delimiter and (first_row(self._database, halved)[0] or 0) > 1 / 3:
            return self._load(";")
        return width

    def _find_table(self, width: int) -> dict[str, str]:
        """Make the table ``cells`` of the data rows, and give each name its column."""
        keys = [f"c{j}" for j in range(width)]
        filled = f"regexp_matches(concat({', '.join(keys)}), '\\S')"
        preview = self._database.sql(f"SELECT rowid, * FROM lines WHERE {filled}")
        start, header = self._header(preview.limit(PREVIEW_ROWS).fetchall())
        last = max(j for j, name in enumerate(header) if name)
        comment = f"starts_with(c0, '#') AND coalesce({keys[last]}, '') = ''"
        self._database.sql(
            f"CREATE TABLE cells AS SELECT rowid - {start} AS number, * FROM lines "
            f"WHERE rowid > {start} AND {filled} AND NOT ({comment}); DROP TABLE lines"
        )
        self._check_rows(keys[: last + 1], keys[last + 1 :], header)
        return dict(zip(header[: last + 1], keys, strict=False))

    def _header(self, preview: list[Any]) -> tuple[int, list[str]]:
        """The first line that names every column that the data fill; the first may have no name."""
        rows = [[(cell or "").strip() for cell in row[1:]] for row in preview]
        if len(rows) < 2:
            raise ValueError(f"{self.path} has no rows of data. It needs a header and rows below.")
        if not any(rows[-1][1:]) and re.fullmatch(r"([-+.\deE]+ +)+[-+.\deE]+", rows[-1][0]):
            raise ValueError(f"Spaces separate the cells of {self.path}. Add --delimiter ' '.")
        data = rows[len(rows) // 2 :]
        counts = Counter(j for row in data for j, cell in enumerate(row) if cell)
        used = {j for j, count in counts.items() if j and 2 * count >= len(data)}
        index = 0
        if self._reading.skip_lines is None:
            index = next((i for i, row in enumerate(rows) if all(row[j] for j in used)), 0)
            if any(re.fullmatch("|".join(NUMBER.values()), cell) for cell in rows[index]):
                raise ValueError(
                    f"{self.path} seems to have no name for some column: its first full line has "
                    f"numbers ({', '.join(filter(None, rows[index][:6]))}). Add a header. If there "
                    "is one, give the number of lines above it, such as --skip-lines 0."
                )
        if index:
            warnings.warn(f"Skipped {index} line(s) above the header of {self.path}.", stacklevel=2)
        header = [re.sub(r"^# |^'(?=[=+@-])", "", name) for name in rows[index]]
        last = max(j for j, name in enumerate(header) if name)
        for name, count in Counter(header[: last + 1]).items():
            if count > 1:
                fault = f"is named {name!r}" if name else "has no name"
                raise ValueError(f"More than one column of {self.path} {fault}. Rename one.")
        missing = {*NO_VALUE, *(mark.lower() for mark in self._reading.missing)}
        if _starts_with_units(rows[index + 1 :], missing):
            warnings.warn(f"Skipped the line of units in {self.path}.", stacklevel=2)
            index += 1
        return preview[index][0], header

    def _check_rows(self, keys: list[str], spare: list[str], header: list[str]) -> None:
        line = f"concat_ws({quoted(self.delimiter)}, {', '.join(keys + spare)})"
        several = quoted(rf"\n([^\n]*[{self.delimiter}]){{{min(max(len(keys) - 1, 1), 99)}}}")
        faults = {
            " OR ".join(
                f"CASE WHEN contains({key}, chr(10)) THEN regexp_matches({key}, {several}) END"
                for key in keys
            ): ("has a quote that takes in the rows below it. Close or remove the quote"),
            f"{keys[-1]} IS NULL": (
                f"has fewer than the header's {len(keys)} cells. Complete it, or remove it"
            ),
            f"trim(concat({', '.join(spare)})) != ''": (
                f"has more than the header's {len(keys)} cells. Put quotes around a cell that "
                f"holds {self.delimiter!r}, or give the right --delimiter"
            ),
            " AND ".join(
                f"CASE WHEN contains({key}, {quoted(name)}) THEN trim({key}) = {quoted(name)} END"
                for key, name in zip(keys, header, strict=False)
            ): "repeats the header. Remove it",
            "number = (SELECT max(number) FROM cells) "
            f"AND regexp_matches({line}, {quoted(TOTAL)})"
            " AND (SELECT count(*) FROM cells AS other WHERE other.c0 = cells.c0) = 1": (
                "sums up the others. Remove it"
            ),
        }
        for condition, complaint in faults.items():
            query = f"SELECT number, {line} FROM cells WHERE {condition} LIMIT 1"
            if found := first_row(self._database, query):
                number, text = found
                raise ValueError(f"Data row {number:,} of {self.path} ({text[:60]!r}) {complaint}.")


def _starts_with_units(rows: list[list[str]], missing: set[str]) -> bool:
    """Whether the first row has words above most columns of numbers or dates, and above two."""
    worded = []
    for first, *rest in zip(*rows, strict=True):
        values = [cell for cell in rest if cell.lower() not in missing]
        if values and all(re.match(LIKE_A_VALUE, cell) for cell in values):
            worded.append(first.lower() not in missing and not re.match(LIKE_A_VALUE, first))
    return sum(worded) >= max(2, len(worded) / 2)


def _require_intact(place: Place) -> None:
    """DuckDB ignores gzip's checksum, so a changed bit would be read as other digits."""
    if not place.url.lower().endswith(".gz"):
        return
    try:
        with place.system.open(place.inner_path) as file, gzip.open(file) as text:
            while text.read(2**20):
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{place.path} is damaged ({error}). Download or write it again."
        ) from error
