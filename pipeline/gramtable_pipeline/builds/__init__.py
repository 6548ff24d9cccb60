"""The stages of each kind of table, in order. A stage runs only if the work folder lacks its output."""
