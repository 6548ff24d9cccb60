"""One adapter for each engine that a memory runs in."""
