"""Writing tables as CSV text, in a given dialect and safe to open in a spreadsheet."""

import itertools
import string
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ....storage import folders

_LINES = 2**14  # written at once
# A spreadsheet runs a cell that starts like this, unless it is a mere number or sign.
_FORMULA = r"^\s*[=+@-]"
_HARMLESS = r"^\s*[+−-]*([\d.,'’\s\x{a0}\x{202f}]*([eE][+-]?\d+)?|(?i:inf|infinity))\s*$"


def write_csv(
    batches: Iterator[pa.Table], url: str, name: str, delimiter: str, decimal: str
) -> None:
    """The ending of ``name`` may ask for tabs and for compression."""
    delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else delimiter
    compression = "gzip" if name.endswith(".gz") else None
    first = next(batches)
    header = pa.table({column: [column] for column in first.column_names})
    with folders.filesystem(url).open(url, "wb", compression=compression) as file:
        for batch in itertools.chain([header, first], batches):
            for rows in filter(len, batch.to_batches(_LINES)):
                cells = [_cells(column, delimiter, decimal) for column in rows.columns]
                lines = pc.binary_join_element_wise(*cells, delimiter)
                (text,) = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
                file.write(text.as_buffer())
                file.write(b"\n")


def _cells(column: pa.Array, delimiter: str, decimal: str) -> pa.Array:
    """A column as it stands in a CSV file."""
    try:
        text = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(f"CSV cannot hold values of type {column.type}. Use .parquet.") from None
    if pa.types.is_floating(column.type) and decimal != ".":
        text = pc.replace_substring(text, ".", decimal)
    elif pa.types.is_timestamp(column.type):
        text = pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")
    # Patterns are slow, so they are kept from plain numbers.
    rest = pc.ascii_rtrim(text, (string.digits + decimal).replace(delimiter, ""))
    odd = pc.invert(pc.is_in(rest, pa.array(["", "-".replace(delimiter, "")])))
    return pc.replace_with_mask(text, odd, _escaped(text.filter(odd), delimiter, decimal))


def _escaped(text: Any, delimiter: str, decimal: str) -> Any:
    matches = pc.match_substring_regex
    runs = pc.and_not(matches(text, _FORMULA), matches(text, _HARMLESS))
    text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Every usual delimiter, since the program that opens the file may split at another one.
    others = ",;\t".replace(decimal, "") + delimiter
    return pc.if_else(matches(text, f'["\r\n{others}]'), quoted, text)
