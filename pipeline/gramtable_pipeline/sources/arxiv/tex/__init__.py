"""From TeX to text: `abstract` for arXiv's metadata, `papers` for LaTeX sources."""
