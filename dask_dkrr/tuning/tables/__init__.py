"""The kernel of tables: its likeliest weights, and its contest with the plain model."""
