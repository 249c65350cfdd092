"""OAuth for remote servers: logging in, keeping the tokens, and explaining refusals."""
