"""Kernel ridge regression for data larger than memory."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "DKRR",
    "DKRRClassifier",
    "FixedMap",
    "SmallPartitionsWarning",
    "average",
    "connect",
    "load",
    "local_fits",
    "resumable",
    "shuffle_to_zarr",
]

if TYPE_CHECKING:
    from .building_blocks import average, local_fits, shuffle_to_zarr
    from .classifier import DKRRClassifier, load
    from .clusters.starting import connect
    from .estimator import DKRR
    from .methods.average.method import SmallPartitionsWarning
    from .stages.maps import FixedMap
    from .storage.resuming import resumable

# Imported on first use, so that `dkrr --help` and worker start-up do not pay for them.
_HOMES = {
    "DKRR": "estimator",
    "DKRRClassifier": "classifier",
    "load": "classifier",
    "FixedMap": "stages.maps",
    "average": "building_blocks",
    "local_fits": "building_blocks",
    "shuffle_to_zarr": "building_blocks",
    "SmallPartitionsWarning": "methods.average.method",
    "connect": "clusters.starting",
    "resumable": "storage.resuming",
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "theory"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
