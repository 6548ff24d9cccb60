"""A table of rows: an embedding matrix that is served from SSD."""
