"""How targets relate to the surface: their noise, and the loss of a residual."""

from .losses import Loss

__all__ = ["Loss"]
