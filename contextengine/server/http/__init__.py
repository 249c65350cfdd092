"""The HTTP server. The server's uses of `mcp`'s private names and texts are all here."""
