"""File handling that code and documents share: walking, skipping, masking and chunking."""
