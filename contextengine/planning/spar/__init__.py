"""`ce_spar`: checks whether there is enough to answer now."""
