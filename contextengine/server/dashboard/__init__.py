"""The dashboard: one self-contained page, as a file or served live."""
