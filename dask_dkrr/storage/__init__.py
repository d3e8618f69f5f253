"""JSON plus named arrays in Zarr, and scratch space. Knows no method."""
