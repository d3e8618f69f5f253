"""Starting or joining Dask clusters."""
