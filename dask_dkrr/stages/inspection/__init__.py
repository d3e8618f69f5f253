"""Passes that predict each row without itself: to find bad rows, and the size of real misses."""
