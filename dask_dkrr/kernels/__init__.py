"""Kernels that add, scale and warp: ``Gaussian(0.5) + 0.2 * Matern(0.5, 0.1, on=[0, 1])``."""

from ..core.record import record
from .base import Kernel
from .named import Gaussian, Matern
from .warps import Asinh, LinearMap

__all__ = ["Asinh", "Gaussian", "Kernel", "LinearMap", "Matern", "record"]
