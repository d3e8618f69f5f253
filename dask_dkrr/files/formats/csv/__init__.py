"""CSV files: finding the table in one, what its columns mean, and writing one."""
