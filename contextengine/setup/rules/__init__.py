"""A client's allow, ask and deny rules and its hooks, and what they mean for a server that moves."""
