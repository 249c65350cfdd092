"""Scores texts against a query: the analyser, BM25, vectors, fusion, relevance and excerpts. It does no I/O."""
