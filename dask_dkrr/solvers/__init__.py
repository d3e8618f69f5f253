"""Ridge fits to rows in memory, from which the methods are built."""
