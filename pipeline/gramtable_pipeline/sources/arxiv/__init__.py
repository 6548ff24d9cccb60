"""LaTeX papers, and arXiv's bulk download."""
