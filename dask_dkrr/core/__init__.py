"""The types and tools that every layer shares."""
