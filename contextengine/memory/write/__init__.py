"""The ways that records are written: by hand, as handoffs, and by write-back from turns and results."""
