"""The packing step: chooses the ranked chunks that fit a budget, and renders them by file."""
