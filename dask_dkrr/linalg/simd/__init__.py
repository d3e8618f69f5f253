"""The CPU's loops, on tiles that stay in SIMD registers."""
