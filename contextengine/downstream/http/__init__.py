"""The HTTP and SSE transports to remote servers. The client's uses of `mcp`'s private names and texts are all here."""
