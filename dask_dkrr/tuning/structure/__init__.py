"""Richer models than one kernel along the axes, each taken only if held-out rows agree."""
