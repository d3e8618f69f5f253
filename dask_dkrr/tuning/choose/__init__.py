"""The winner among the candidates, and the method that fits it."""
