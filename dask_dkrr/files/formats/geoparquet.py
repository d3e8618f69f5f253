"""The points of a GeoParquet table, as two columns of numbers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import maps

_POINT_BYTES = 21  # in WKB: the byte order, the type, x and y
_NO_POINT = b"\x01\x01\x00\x00\x00" + np.full(2, np.nan, "<f8").tobytes()


@dataclass(frozen=True)
class Points:
    column: str
    axes: tuple[str, str]
    mapping: dict[str, Any] | None
    boxes: str | None  # the column that holds their bounding boxes

    @classmethod
    def of(cls, schemas: Sequence[pa.Schema], path: str) -> Self | None:
        """None if the files have other shapes, or columns of their own for the place."""
        notes = [json.loads(s.metadata[b"geo"]) for s in schemas if b"geo" in (s.metadata or {})]
        columns = [note["columns"][note["primary_column"]] for note in notes]
        kinds = {kind for column in columns for kind in column.get("geometry_types", ())}
        if not notes or kinds - {"Point", "Point Z"}:
            return None
        systems = {json.dumps(column.get("crs", "")): column.get("crs", "") for column in columns}
        mapping, *others = (
            maps.WGS84 if crs == "" else crs and maps.grid_mapping(crs) for crs in systems.values()
        )
        if any(other != mapping for other in others):
            raise ValueError(f"The files of {path} differ in their CRS. Bring them into one.")
        axes = ("longitude", "latitude") if mapping and maps.is_geographic(mapping) else ("x", "y")
        if set(axes) & set(schemas[0].names):
            return None
        boxes = columns[0].get("covering", {}).get("bbox", {}).get("xmin", [None])[0]
        return cls(notes[0]["primary_column"], axes, mapping, boxes)

    def along(self, axis: str, points: pa.ChunkedArray) -> pa.Array:
        number = self.axes.index(axis)
        if pa.types.is_struct(points.type):
            return pc.struct_field(points, number)
        heads = pc.binary_slice(points.fill_null(_NO_POINT), 0, _POINT_BYTES)
        raw = np.frombuffer(b"".join(h.ljust(_POINT_BYTES) for h in heads.to_pylist()), np.uint8)
        rows = raw.reshape(-1, _POINT_BYTES)

        def field(start: int, kind: str) -> Any:
            cells = rows[:, start : start + np.dtype(kind).itemsize].copy()
            return np.where(rows[:, :1], cells.view(f"<{kind}"), cells.view(f">{kind}"))[:, 0]

        if (field(1, "u4") % 1000 != 1).any():
            raise ValueError(f"Column {self.column!r} has other shapes than points. Use centroids.")
        return pa.array(field(5 + 8 * number, "f8"), from_pandas=True)


def geo_metadata(schema: pa.Schema) -> dict[str, str]:
    """What keeps a copy of these columns a GeoParquet table, if they came from one."""
    note = json.loads((schema.metadata or {}).get(b"geo", "{}"))
    if note.get("primary_column") not in schema.names:
        return {}
    note["columns"] = {
        # The bounds are those of one file, and the copy may be of many.
        name: {key: value for key, value in column.items() if key not in ("bbox", "covering")}
        for name, column in note["columns"].items()
        if name in schema.names
    }
    return {"geo": json.dumps(note)}
