"""The transport to local servers: starting their processes, reading their pipes, and ending them."""
