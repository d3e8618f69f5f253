"""One description of any input, as columns over a grid of rows, and what those columns mean."""
