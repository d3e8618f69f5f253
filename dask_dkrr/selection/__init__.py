"""Choosing the method, kernel, widths and lam from an in-memory survey of the data."""
