"""Hu and Zhou's estimator: the weighted mean of exact fits on random partitions."""
