"""Routing with a language model. Whatever goes wrong with it, the local ranking answers."""
