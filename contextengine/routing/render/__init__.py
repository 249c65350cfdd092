"""Rendering: turns a ranking into the text of a route's answer, within the budget."""
