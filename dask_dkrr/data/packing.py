"""Variables that still hold their file's marks for missing values, or its packed integers."""

import xarray as xr

# What NetCDF stores for a float that was masked or never written, unless the file names another.
NETCDF_FILL = 9.969209968386869e36
_MARKS = {"_FillValue", "missing_value"}
_PACKING = {"scale_factor", "add_offset", "_Unsigned"}


def unpacked(array: xr.DataArray) -> xr.DataArray:
    """The values that the array stands for, with NaN where it has none; as lazy as it was."""
    if array.dtype.kind not in "iuf":
        return array
    attrs, encoding = dict(array.attrs), array.encoding
    if array.dtype.kind == "f":
        # Floats may have been unpacked by hand, which leaves the attributes behind.
        attrs = {key: value for key, value in attrs.items() if key not in _PACKING}
        if "source" in encoding and _MARKS.isdisjoint({*attrs, *encoding}):
            attrs["_FillValue"] = NETCDF_FILL
    if (_MARKS | _PACKING).isdisjoint(attrs) or array.name in array.xindexes:
        return array
    variable = array.variable.copy(deep=False)
    variable.attrs = attrs
    variable.encoding = {"preferred_chunks": encoding.get("preferred_chunks")}
    variable = xr.conventions.decode_cf_variable(
        array.name, variable, decode_times=False, decode_timedelta=False
    )
    return array._replace(variable.load() if array.variable._in_memory else variable)
