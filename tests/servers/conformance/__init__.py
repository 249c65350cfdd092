"""The server that the official MCP conformance suite expects to find, in both protocol eras.

The suite fixes the names of the tools, resources and prompts. `scripts/conformance` puts the proxy in front of it.
"""
