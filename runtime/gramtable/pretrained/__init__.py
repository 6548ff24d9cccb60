"""Loading Hugging Face tokenizers, encoders and models, for every kind of table."""
