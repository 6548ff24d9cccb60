"""Tokenizing text, and spelling tokens."""
