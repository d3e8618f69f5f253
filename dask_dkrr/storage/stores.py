"""Reading the user's Zarr arrays, so that a chunk which is lost or damaged is an error."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.storage import FsspecStore, LocalStore

from ..core.private import BatchedCodecPipeline, set_pipeline

BATCH_BYTES = 2**19  # smaller chunks in files are decoded several at a time
SAMPLED_CHUNKS = 32  # to learn whether an array has zeros


def refuse_pickle(array: zarr.Array[Any]) -> None:
    metadata = array.metadata.to_dict()
    if "pickle" in str([metadata.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise ValueError(
            f"{_address(array.store_path)} is encoded with pickle, so reading it could run any "
            "code. If you trust it, read it yourself and write it again without that codec."
        )


def watched(array: zarr.Array[Any], fill_is_gap: bool = False, **changes: Any) -> zarr.Array[Any]:
    """The same array, whose reads are checked. ``changes`` to its metadata are not stored.

    ``fill_is_gap`` says that whoever reads it takes its fill value for a missing one.
    """
    plain = array.async_array
    if isinstance(plain.codec_pipeline, _Watch):
        return array
    refuse_pickle(array)
    size = BATCH_BYTES // max(1, math.prod(array.chunks) * array.dtype.itemsize)
    size = max(size, 1) if isinstance(array.store, LocalStore) else 1
    codecs = BatchedCodecPipeline.from_codecs(plain.codec_pipeline, batch_size=size)
    copy = zarr.AsyncArray(replace(plain.metadata, **changes), plain.store_path, plain.config)
    set_pipeline(copy, _Watch(**vars(codecs), array=plain, fill_is_gap=fill_is_gap))
    return zarr.Array(copy)


@dataclass(frozen=True)
class _Watch(BatchedCodecPipeline):
    """Zarr reads a missing chunk as the fill value, and does not say which chunk it fails on."""

    array: Any
    fill_is_gap: bool
    _learnt: dict[str, bool] = field(default_factory=dict, compare=False)

    async def read_batch(self, batch_info: Any, out: Any, drop_axes: Any = ()) -> Any:
        try:
            result = await super().read_batch(batch_info, out, drop_axes)
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own
            for chunk in batch_info[:-1]:
                await self.read_batch([chunk], out, drop_axes)
            raise OSError(
                f"The chunk {_address(batch_info[-1][0])} is damaged or out of reach "
                f"({error}). Restore it, and run again."
            ) from error
        values = out.as_ndarray_like()
        for path, spec, _, place, *_ in batch_info:
            if _all_equal(np.asarray(values[place]), spec.fill_value) and not await _exists(path):
                await self._check_missing(path)
        return result

    async def _check_missing(self, chunk: Any) -> None:
        array, fill = self.array, self.array.metadata.fill_value
        description = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
        if not await _exists(array.store_path / description):
            raise FileNotFoundError(
                f"The array {_address(array.store_path)} has vanished, or a worker cannot see "
                "it. Restore it where all workers see it, and run again."
            )
        if self.fill_is_gap or array.dtype.kind not in "iuf" or np.isnan(fill or 0):
            return
        if "zeros" not in self._learnt:
            self._learnt["zeros"] = not fill and await _may_skip_zeros(array)
        if not self._learnt["zeros"]:
            raise ValueError(
                f"The chunk {_address(chunk)} is not stored, and would be read as the fill value "
                f"{fill}. Finish writing the array. If that value marks gaps, mask it with "
                "where(), or name it in the attribute missing_value for xarray and dkrr; if it is "
                "data, write the array with write_empty_chunks=True."
            )


def _address(path: Any) -> str:
    """A file system's own description is of no use to the reader of a message."""
    root = path.store.path if isinstance(path.store, FsspecStore) else str(path.store)
    return f"{root.removeprefix('file://')}/{path.path}".rstrip("/")


def _all_equal(values: Any, fill: Any) -> bool:
    fill = np.zeros((), values.dtype)[()] if fill is None else fill
    alike = (lambda v: v == fill) if fill == fill else (lambda v: v != v)
    return bool(values.size and alike(values.flat[0]) and np.all(alike(values)))


async def _exists(path: Any) -> bool:
    """Unlike ``exists``, this is never answered from a cached listing."""
    return await path.get(byte_range=RangeByteRequest(0, 1)) is not None


async def _may_skip_zeros(array: Any) -> bool:
    """Zarr does not store a chunk of zeros. Measurements that have one have other zeros too."""
    measured = array.dtype.kind == "f" or "scale_factor" in array.attrs
    if not measured or math.prod(array.chunks) == 1:
        return True
    counts, blank = array.cdata_shape, True
    for number in np.unique(np.linspace(0, math.prod(counts) - 1, SAMPLED_CHUNKS).astype(int)):
        corner = zip(np.unravel_index(number, counts), array.chunks, strict=True)
        values = await array.getitem(tuple(slice(i * n, (i + 1) * n) for i, n in corner))
        if values.any() and not values.all():
            return True
        blank = blank and not values.any()
    return blank
