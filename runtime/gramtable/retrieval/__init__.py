"""The only search: passages, their word index and vectors, fusion and reranking."""
