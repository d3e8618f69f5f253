"""The parts of a surface that are fitted apart from its kernel: a trend, and a fixed map."""
