"""One live MCP session with a server, whatever its transport and protocol era."""
