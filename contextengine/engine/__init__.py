"""Introduces the features to each other. It wires and delegates, and decides nothing itself."""
