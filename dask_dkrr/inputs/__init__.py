"""Any array, frame or xarray object to a table, and results back to the input's kind."""
