"""Whole models, as folders and as pickles."""
