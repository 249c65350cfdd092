"""Makes the parts and joins them, follows edits of the config, and reports on the whole."""
