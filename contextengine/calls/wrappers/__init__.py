"""One short Toolset wrapper for each thing that happens around a call. `catalog/stack.py` puts them in order."""
