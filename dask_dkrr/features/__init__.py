"""What a model takes and gives: columns as coordinates, between which kernels measure distance."""
