"""Finds cited passages in the configured corpora."""
