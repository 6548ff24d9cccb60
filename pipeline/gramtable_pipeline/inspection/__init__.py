"""Seeing inside a table: the report, lookups, explanations and exports."""
