"""The gaps that xarray leaves unmasked: values out of the valid range, and NetCDF's own fills."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

LIMITS = {"valid_range", "valid_min", "valid_max"}
# What NetCDF stores where nothing was written, unless the file names another value. Its manual
# exempts bytes, whose every value may be in use.
NETCDF_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Gaps:
    """Masks decoded values, which were ``stored`` as ``(value - offset) / scale``."""

    stored: np.dtype[Any]
    scale: Any
    offset: Any
    limits: tuple[Any, Any]  # None for an open end
    limits_are_packed: bool
    fill: Any

    @classmethod
    def of(cls, attrs: Mapping[str, Any], encoding: Mapping[str, Any]) -> Self | None:
        """None if the variable can have none."""
        written = stored = np.dtype(encoding["dtype"])
        if written.kind in "iu" and "_Unsigned" in encoding:
            stored = np.dtype(
                f"{'u' if encoding['_Unsigned'] == 'true' else 'i'}{written.itemsize}"
            )
        is_netcdf = "source" in encoding and "rasterio_dtype" not in encoding
        has_default = is_netcdf and encoding.get("_FillValue") is None and stored == written
        fill = NETCDF_FILLS.get(stored.str[1:]) if has_default else None
        limits = np.ravel(attrs.get("valid_range", ()))
        given = limits if len(limits) == 2 else (attrs.get("valid_min"), attrs.get("valid_max"))
        low, high = (_limit(each, written, stored) for each in given)
        ends = [end for end in (low, high) if end is not None]
        if stored.kind not in "iuf" or (fill is None and not ends):
            return None
        scale = np.ravel(encoding.get("scale_factor", 1))[0]
        offset = np.ravel(encoding.get("add_offset", 0))[0]
        packed = True
        if stored.kind != "f" and any(isinstance(end, float) for end in ends):
            # Against CF, some archives give the limits unpacked. Their type then tells.
            reach = np.iinfo(stored)
            packed = not all(reach.min - 1 <= (e - offset) / scale <= reach.max + 1 for e in ends)
        return cls(stored, scale, offset, (low, high), packed, fill)

    def __call__(self, values: Any) -> Any:
        values = np.asarray(values)
        values = values.astype(np.result_type(values, np.float32), copy=False)
        gaps = self.out_of_range(values)
        if self.fill is not None:
            gaps |= values == self._decoded(self.stored.type(self.fill), values.dtype)
        return np.where(gaps, np.nan, values)

    def out_of_range(self, values: Any) -> Any:
        low, high = self.limits
        if self.limits_are_packed:
            low, high = (e if e is None else self._decoded(e, values.dtype) for e in (low, high))
            low, high = (high, low) if self.scale < 0 else (low, high)
        slack = 0 if self.limits_are_packed or self.scale == 1 else abs(self.scale) / 2
        outside = np.zeros(values.shape, bool)
        if low is not None:
            outside |= values < low - slack
        if high is not None:
            outside |= values > high + slack
        if self.stored.kind != "f":
            outside[outside] = self._could_be_stored(values[outside])
        return outside

    def _could_be_stored(self, values: Any) -> Any:
        """Other values were converted since, or joined from a file with another packing."""
        reach = np.iinfo(self.stored)
        packed = np.round((values.astype(float) - self.offset) / self.scale)
        nearest = self._decoded(packed.clip(reach.min, reach.max), values.dtype)
        return np.abs(nearest - values) <= 2 * np.abs(np.spacing(values))

    def _decoded(self, packed: Any, dtype: Any) -> Any:
        """By xarray's very steps, so that the rounding is the same."""
        with np.errstate(over="ignore"):
            values = np.array(packed).astype(np.result_type(dtype, np.float32))
            values *= self.scale
            values += self.offset
        return values


def _limit(value: Any, written: np.dtype[Any], stored: np.dtype[Any]) -> int | float | None:
    values = np.ravel(value)
    if values.size != 1 or values.dtype.kind not in "iuf":
        return None
    if written != stored and values.dtype.kind != "f":
        values = values.astype(stored)  # -1 stands for 255
    return values.item()
