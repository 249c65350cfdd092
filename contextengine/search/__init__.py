"""Scores texts against a query: one analyser, BM25, vectors and one fusion. It does not know what the texts are."""
