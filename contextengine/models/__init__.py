"""Tokenizers, the embedder and language models. Provider packages are imported here only, and only when used."""
