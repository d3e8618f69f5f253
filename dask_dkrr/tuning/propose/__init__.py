"""Candidate kernels and noise levels, from the likelihood."""
