"""Results under a budget: one that is too large is stored, shown as a preview, and read in parts with `ce_result`.

Only `budget.py` and `tool.py` do I/O. The rest works on a `Document`, and belongs in a thread when that is large.
"""
