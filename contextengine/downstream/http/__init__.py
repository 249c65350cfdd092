"""Remote servers, over the `mcp` package's HTTP and SSE transports."""
