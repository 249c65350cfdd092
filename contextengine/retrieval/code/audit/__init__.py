"""`pr-audit`: how a change grows the context that agents load."""
