"""Measures grounding, and the replies that models give from it."""
