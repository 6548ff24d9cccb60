"""Attaches a table to a transformers model. It needs the [model] extra."""
