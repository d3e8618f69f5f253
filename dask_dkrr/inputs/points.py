"""A frame's geometry, as GeoPandas and Shapely hold it, as two columns of numbers."""

from typing import Any

import numpy as np
import pandas as pd

from ..tables.projections import WKT, Projection, axes_of, is_geographic
from ..tables.roles import LATITUDE, LONGITUDE, sign_of


def geometry_columns(frame: pd.DataFrame) -> list[Any]:
    """With a GeoDataFrame's active one first."""
    found = [
        name
        for i, (name, dtype) in enumerate(frame.dtypes.items())
        if dtype.kind == "O" and (dtype.name == "geometry" or _holds_shapes(frame.iloc[:, i]))
    ]
    return sorted(found, key=lambda name: name != getattr(frame, "active_geometry_name", None))


def projection_of(column: pd.Series) -> Projection:
    system = getattr(column.array, "crs", None)
    crs = ((WKT, system.to_wkt()),) if system else ()
    return Projection((LONGITUDE, LATITUDE) if is_geographic(crs) else ("x", "y"), crs)


def twins(labels: list[Any], projection: Projection) -> list[Any]:
    """The columns that tell the same place as the points."""
    names = [label for label in labels if isinstance(label, str)]
    found = list(axes_of({name: {} for name in names}))
    found += [name for name in names if (s := sign_of(name, {})) and s.role in projection.names]
    if clash := set(projection.names).intersection(names).difference(found):
        raise ValueError(
            f"X has a column {clash.pop()!r}, which is also what a coordinate of its points is "
            "called. Rename that column, or drop it."
        )
    return found


def with_coordinates(
    frame: pd.DataFrame, geometry: list[Any], twins: list[Any], names: tuple[str, ...]
) -> pd.DataFrame:
    """A plain frame that ends in the points' x and y, which are NaN where there is no point."""
    import shapely

    columns = {str(label): column.array for label, column in pd.DataFrame(frame).items()}
    shapes = np.array(columns[str(geometry[0])], object)
    shapes[pd.isna(shapes)] = None
    shapes[shapely.is_empty(shapes)] = None
    if len(others := shapes[shapely.get_type_id(shapes) > shapely.GeometryType.POINT]):
        raise ValueError(
            f"Column {geometry[0]!r} holds a {others[0].geom_type}, but only points are features. "
            "Replace the shapes with their .centroid or .representative_point(), or drop them."
        )
    for label in (*geometry, *twins):
        del columns[str(label)]
    columns |= zip(names, (shapely.get_x(shapes), shapely.get_y(shapes)), strict=True)
    return pd.DataFrame(columns, frame.index, copy=False)


def _holds_shapes(column: pd.Series) -> bool:
    first = next((value for value in column.array if pd.isna(value) is not True), None)
    return hasattr(type(first), "geom_type")
