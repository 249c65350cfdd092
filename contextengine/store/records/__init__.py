"""Memory's records, with their terms, vectors and links."""
