"""The commands that a serving machine runs: `search`, `ask`, `serve` and `mcp`."""
