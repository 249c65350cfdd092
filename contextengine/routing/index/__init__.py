"""The search index of the catalog's tools, and the indexer that keeps it up to date."""
