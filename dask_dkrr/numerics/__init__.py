"""Arithmetic on arrays in memory: NumPy in, NumPy out, no Dask."""
