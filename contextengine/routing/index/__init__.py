"""The searchable form of the catalog, and keeping it up to date."""
