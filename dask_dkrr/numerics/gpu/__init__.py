"""The heavy loops on an NVIDIA GPU, through CuPy. Only ``numerics.device`` imports this."""

from . import dense
from .groups import solve_groups, variances
from .neighbours import nearest
from .products import blended_products, gradient, matrix, product
from .runtime import upload

__all__ = [
    "blended_products",
    "dense",
    "gradient",
    "matrix",
    "nearest",
    "product",
    "solve_groups",
    "upload",
    "variances",
]
