"""Packing an embedding matrix into a table of rows."""
