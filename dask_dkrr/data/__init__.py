"""Any input to blocks of clean rows, and results back to the input's kind.

Only this layer knows about xarray and pandas.
"""
