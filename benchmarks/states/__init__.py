"""What stored states save, and what they cost."""
