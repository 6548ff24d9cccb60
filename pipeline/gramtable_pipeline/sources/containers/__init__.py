"""What lies around a file's text: compression, archives and encodings. Nothing is unpacked to disk."""
