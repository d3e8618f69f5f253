"""Passes over a table's rows, in bounded memory and whatever its chunks."""
