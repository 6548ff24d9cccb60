"""Measures search: its quality on six sets of questions, and its speed among a million passages."""
