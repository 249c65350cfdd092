"""The local ranking: scores the indexed tools for a request and puts them in order, with no language model."""
