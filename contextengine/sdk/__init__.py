"""The Python SDK: `ContextEngine`, and the turns that it assembles for an agent that calls its own model."""
