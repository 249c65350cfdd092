"""Notices when a server changes a tool's definition, and withholds the tool until the user approves it."""
