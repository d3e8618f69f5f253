"""Labels of any kind of array as indicators of their classes, and class numbers as labels."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..core.arrays import Matrix, Vector
from ..tables.columns import is_blank, numbers, unmasked
from ..tables.dask_frames import is_dask_frame

MOST_CLASSES = 100  # each is a target of the fit
PROBED_ROWS = 1000


def holds_text(y: Any) -> bool:
    """Whether a DataArray starts with text that spells no numbers."""
    if not isinstance(y, xr.DataArray) or y.dtype.kind not in "OUST":
        return False
    try:
        numbers(np.ravel(y.head(PROBED_ROWS)), "")
    except (ValueError, TypeError):
        return True
    return False


def one_column(y: Any) -> Any:
    """The labels as a Series, a DataArray, or a NumPy or Dask array."""
    if y is None:
        raise ValueError("DKRRClassifier requires y to be passed, but the target y is None.")
    if isinstance(y, xr.Dataset | pd.DataFrame) or (is_dask_frame(y) and y.ndim == 2):
        if len(names := list(y)) != 1:
            raise ValueError(f"y has {len(names)} columns. Give one, of labels.")
        return y[names[0]]
    y = da.from_zarr(y) if isinstance(y, zarr.Array) else y
    if isinstance(y, da.Array):
        return y[:, 0] if y.shape[1:] == (1,) else y
    if isinstance(y, pd.Series | xr.DataArray) or is_dask_frame(y):
        return y
    return column_or_1d(unmasked(y), warn=True)


def classes_of(y: Any) -> Vector:
    """Sorted. If the labels are lazy, this takes a pass over them."""
    values = y.data if isinstance(y, xr.DataArray) else y
    parts = np.ravel(values.to_delayed()) if isinstance(values, da.Array) else [values]
    if is_dask_frame(values):
        parts = values.to_delayed()
    if dask.is_dask_collection(values):
        found = dask.compute(*map(dask.delayed(_distinct), parts))
    else:
        found = (_distinct(values),)
    classes = np.unique(np.concatenate([each for each in found if len(each)] or found))
    if classes.dtype.kind in "fc":
        check_classification_targets(np.repeat(classes, 3))
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has more than {MOST_CLASSES} classes. Group the rare ones, or use DKRR for numbers."
        )
    if len(classes) < 2:
        raise ValueError(f"y has {len(classes)} class, and a classifier needs at least two.")
    return classes


def _distinct(values: Any) -> Vector:
    distinct = pd.unique(np.ravel(unmasked(values)))[: 2 * MOST_CLASSES]
    distinct = distinct[np.array([not is_blank(each) for each in distinct], bool)]
    if distinct.dtype == object and not any(isinstance(each, str | bytes) for each in distinct):
        return np.array(distinct.tolist())
    return distinct


def indicators(y: Any, classes: Vector, wanted: Vector) -> Any:
    """A target for each of the ``wanted`` class numbers; NaN where a label is not a class."""
    encode = partial(_indicators, classes=classes, wanted=wanted)
    names = [f"is {classes[each]}" for each in wanted]
    if isinstance(y, xr.DataArray):
        sizes = {"output_sizes": {"class": len(names)}}
        options: Any = {
            "dask": "parallelized",
            "output_dtypes": [float],
            "dask_gufunc_kwargs": sizes,
        }
        found = xr.apply_ufunc(encode, y, output_core_dims=[["class"]], **options)
        return found.assign_coords({"class": names}).to_dataset("class")
    if isinstance(y, da.Array):
        chunks = *y.chunks, (len(names),)
        return y.map_blocks(encode, new_axis=1, chunks=chunks, meta=np.empty((0, 0)))
    framed = partial(_framed, encode=encode, names=names)
    if is_dask_frame(y):
        return y.map_partitions(framed, meta=dict.fromkeys(names, float))
    return framed(y) if isinstance(y, pd.Series) else encode(y)


def _indicators(labels: Any, classes: Vector, wanted: Vector) -> Matrix:
    labels = unmasked(labels)
    codes = pd.Index(classes.astype(object)).get_indexer(labels.ravel().astype(object))
    codes = codes.reshape(*labels.shape, 1)
    return np.where(codes < 0, np.nan, codes == wanted)


def _framed(labels: pd.Series, encode: Any, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(encode(labels), labels.index, names)


def labelled(codes: Any, classes: Vector) -> Any:
    """Where a number may be NaN, so may a label: integers are then floats, and others objects."""
    loose = classes.astype(float if classes.dtype.kind in "iuf" else object)
    label = partial(_labels, classes=loose)
    if isinstance(codes, xr.DataArray):
        return xr.apply_ufunc(label, codes, dask="parallelized", output_dtypes=[loose.dtype])
    if isinstance(codes, da.Array):
        return codes.map_blocks(label, meta=loose[:0])
    if is_dask_frame(codes):
        return codes.map_partitions(label, meta=(codes.name, loose.dtype))
    codes = np.asarray(codes)
    return label(codes) if np.isnan(codes).any() else classes[codes.astype(int)]


def _labels(codes: Any, classes: Vector) -> Any:
    labels = np.append(classes, np.nan)[np.nan_to_num(np.asarray(codes), nan=-1).astype(int)]
    if isinstance(codes, pd.Series):
        return pd.Series(labels, codes.index, classes.dtype, codes.name)
    return labels
