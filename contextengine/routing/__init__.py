"""Which tools there are, which of them a request needs, and how to show them within a budget."""
