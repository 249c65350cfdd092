"""Packs the parts of a repository that a task needs."""
