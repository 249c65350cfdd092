"""Scores a repository's files and chunks for a task."""
