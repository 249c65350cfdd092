"""The MCP servers behind the proxy: reaching them, keeping them alive, and knowing what they list.

A Fleet holds one Downstream per configured server. A Downstream's Supervisor starts a Link when one is needed, and
a Link speaks MCP over one wire. Foreign failures become `ServerUnavailable` here; a tool's own stays a result.
"""
