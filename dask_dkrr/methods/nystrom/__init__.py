"""The best fit on shared landmarks, by preconditioned conjugate gradients over streamed blocks."""
