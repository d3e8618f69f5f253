"""A Fourier series for up to three features: one pass of non-uniform FFTs, one Toeplitz solve."""
