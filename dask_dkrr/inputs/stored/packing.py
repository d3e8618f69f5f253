"""Variables that still hold their file's marks for missing values, or its packed integers."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import key_split

from ...core.private import in_memory, lazy_elemwise_func, unread_data
from .gaps import LIMITS, Gaps
from .netcdf3 import require_whole
from .origins import is_default_zero, watching

MARKS = {"_FillValue", "missing_value"}
PACKING = {"scale_factor", "add_offset", "_Unsigned"}
_ARITHMETIC = {"add", "sub", "mul", "truediv"}  # as Dask names its arrays


def unpacked(array: xr.DataArray) -> xr.DataArray:
    """The values that the array stands for, with NaN where it has none; as lazy as it was."""
    require_whole(str(array.encoding.get("source", "")))
    variable = array.variable
    at_hand = in_memory(variable)
    if not at_hand:
        variable = _with_data(variable, watching(unread_data(variable)))
    if array.dtype.kind in "iuf":
        variable = _with_zeros(array.name, variable)
        if array.name not in array.xindexes:
            variable = _masked(_decoded(array.name, variable), at_hand)
    if variable is array.variable:
        return array
    result = array.copy(deep=False, data=variable.load() if at_hand else variable)
    result.attrs, result.encoding = variable.attrs, variable.encoding
    return result


def _with_zeros(name: Any, variable: xr.Variable) -> xr.Variable:
    """The default fill value of Zarr 2 marks no gap."""
    notes = variable.encoding | variable.attrs
    is_zarr_2 = "compressors" in notes and "serializer" not in notes
    if not (is_zarr_2 and is_default_zero(notes.get("_FillValue"), notes)):
        return variable
    if "_FillValue" in variable.attrs:
        variable = variable.copy(deep=False)
        del variable.attrs["_FillValue"]
        return variable
    return _mapped(variable, partial(_refuse_lost_zeros, name), variable.dtype)


def _refuse_lost_zeros(name: Any, values: Any) -> Any:
    if np.isnan(values := np.asarray(values)).any():
        raise ValueError(
            f"xarray has turned each 0 of {name!r} into a gap, as that is its Zarr fill value. "
            "Open the store with mask_and_scale=False; or if 0 marks gaps, add .drop_encoding()."
        )
    return values


def _decoded(name: Any, variable: xr.Variable) -> xr.Variable:
    # Floats may have been unpacked by hand, which leaves the attributes behind.
    by_hand = variable.dtype.kind == "f" and not PACKING.isdisjoint(variable.attrs)
    stale = PACKING | LIMITS if by_hand else set()
    if (MARKS | PACKING).isdisjoint(variable.attrs):
        return variable
    variable = variable.copy(deep=False)
    variable.attrs = {key: value for key, value in variable.attrs.items() if key not in stale}
    variable.encoding = {k: v for k, v in variable.encoding.items() if k not in variable.attrs}
    alone = xr.Dataset({name: variable})
    decoded = xr.decode_cf(alone, decode_times=False, decode_coords=False, decode_timedelta=False)
    return decoded.variables[name]


def _masked(variable: xr.Variable, at_hand: bool) -> xr.Variable:
    """Arithmetic keeps a variable's limits, which then no longer apply, but drops its encoding."""
    if "dtype" not in variable.encoding or not isinstance(variable.dtype, np.dtype):
        return variable
    if (gaps := Gaps.of(variable.attrs, variable.encoding)) is None:
        return variable
    # In place, as by ``-=``, it keeps both.
    if variable.chunks and key_split(variable.data.name) in _ARITHMETIC:
        return variable
    if at_hand and _lies_outside(variable.values, gaps):
        return variable
    variable = _mapped(variable, gaps, np.result_type(variable.dtype, np.float32))
    variable.attrs = {key: value for key, value in variable.attrs.items() if key not in LIMITS}
    return variable


def _lies_outside(values: Any, gaps: Gaps) -> bool:
    """Whether all values are out of range, and vary as no mark does."""
    if gaps.limits == (None, None):
        return False
    known = values[np.isfinite(values)]
    return bool(known.size and gaps.out_of_range(known).all() and known.min() < known.max())


def _mapped(variable: xr.Variable, function: Any, dtype: Any) -> xr.Variable:
    """Unlike ``apply_ufunc``, this leaves unread a variable that has no Dask chunks."""
    return _with_data(variable, lazy_elemwise_func(unread_data(variable), function, dtype))


def _with_data(variable: xr.Variable, data: Any) -> xr.Variable:
    if data is unread_data(variable):
        return variable
    return xr.Variable(variable.dims, data, variable.attrs, variable.encoding)
