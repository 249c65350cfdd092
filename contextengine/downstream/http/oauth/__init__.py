"""Logging in to remote servers, and keeping their tokens."""
