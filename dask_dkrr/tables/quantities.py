"""pint's quantities as plain numbers, with attributes that say what they were."""

from typing import Any

import pandas as pd
import xarray as xr

from ..core.private import unread_data

QUANTITY = "dask_dkrr_quantity"  # the attribute that holds their class, which can convert them


def is_quantity(value: Any) -> bool:
    return hasattr(type(value), "m_as")


def magnitudes(value: Any) -> tuple[Any, dict[str, Any]]:
    """An array or a Series without pint's wrapping, and the attributes that stand for that."""
    if isinstance(value, pd.Series) and hasattr(value.dtype, "units"):  # from pint-pandas
        value = value.pint.quantity
    if not is_quantity(value):
        return value, {}
    return value.magnitude, {"units": f"{value.units:D}", QUANTITY: type(value)}


def dequantified(array: xr.DataArray) -> xr.DataArray:
    if not is_quantity(unread_data(array.variable)):
        return array
    values, attrs = magnitudes(array.data)
    return xr.DataArray(values, dims=array.dims, name=array.name, attrs=array.attrs | attrs)
