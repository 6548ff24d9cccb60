"""The OpenAI-compatible endpoint, and the MCP server."""
