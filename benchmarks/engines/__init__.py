"""The memory and its drafts in each engine, beside the same engine without the table."""
