"""Routing: chooses the tools that a request needs, and shows them within a budget. Start at `router.py`."""
