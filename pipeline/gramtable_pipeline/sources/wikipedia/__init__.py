"""Wikimedia's dumps and exports."""
