"""The MCP server that clients register.

The Front gives every request its era's envelope and answers the opening ones by itself. The Methods answer the rest
with the engine. `stdio` and `http` only carry messages. What `stdio` imports must stay light: a client is waiting.
"""
