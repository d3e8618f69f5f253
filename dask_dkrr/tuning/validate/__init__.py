"""Rows to hold out, and the losses of candidates on them."""
