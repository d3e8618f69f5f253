"""Zarr, NetCDF, Parquet and CSV files: opening them, picking variables, and writing results."""
