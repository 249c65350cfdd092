"""Serves MCP over HTTP. All use of the `mcp` package's server is here."""
