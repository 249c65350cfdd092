"""One server's entry in the config: its keys, each client's spellings of them, and resolving it."""
