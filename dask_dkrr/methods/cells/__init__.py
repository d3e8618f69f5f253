"""Exact fits on overlapping cells, blended over a coarse global fit."""
