"""What commands print: progress, figures and errors. Every room may use it."""
