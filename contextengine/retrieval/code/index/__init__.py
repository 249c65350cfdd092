"""The index of a repository's files, chunks and imports."""
