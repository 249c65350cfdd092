"""Chooses the tools that a request needs, and shows them within a budget. `router.py` is the way in."""
