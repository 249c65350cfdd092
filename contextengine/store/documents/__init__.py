"""The passages of the document corpora, and which of them were useful."""
