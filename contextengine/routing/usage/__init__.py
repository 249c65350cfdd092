"""Learning from use: which tools were called after which routes, and how that changes a ranking."""
