"""Reads a folder's files, for code and documents alike: walking, skipping, masking and chunking."""
