"""Which files a source has: paths, what is left out, and the Hugging Face Hub."""
