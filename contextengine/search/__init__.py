"""Scores texts against a query: the analyser, BM25, vectors, fusion and excerpts. It does no I/O."""
