"""Heavy arithmetic on each device: NumPy in, NumPy out."""
