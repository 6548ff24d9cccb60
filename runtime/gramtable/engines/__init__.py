"""One adapter for each engine that a table runs in."""
