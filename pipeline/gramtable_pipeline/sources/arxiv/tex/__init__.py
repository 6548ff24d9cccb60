"""From TeX to text: `abstract` for arXiv's metadata, `converter` for LaTeX sources."""
