"""The MCP servers behind the proxy: reaching them, keeping them alive, and knowing what they list.

A Fleet holds one Downstream per configured server. A Downstream's Supervisor opens a ServerSession when one is
needed. A transport's failure becomes `ServerUnavailable` here; a tool's own failure stays a result.
"""
