"""Edits of JSON and TOML files that keep their comments and layout."""
