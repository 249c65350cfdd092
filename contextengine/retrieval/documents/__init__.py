"""Searches the configured corpora. A corpus has sources (files, pages, a tool's hits), and a source has passages."""
