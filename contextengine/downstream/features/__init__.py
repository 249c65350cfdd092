"""What a server offers over MCP: lists of tools, prompts, resources and tasks."""
