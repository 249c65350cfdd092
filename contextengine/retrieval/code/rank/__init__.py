"""Code ranking: scores a repository's files and chunks for a task."""
