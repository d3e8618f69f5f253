"""Choosing what the user left open: propose, validate, choose."""
