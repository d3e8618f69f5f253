"""Checks on inputs that are still backed by their files."""
