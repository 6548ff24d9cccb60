"""Attaches a memory to a transformers model. It needs the [model] extra."""
