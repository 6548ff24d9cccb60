"""A table of phrases: its index, its records and its neighbors."""
