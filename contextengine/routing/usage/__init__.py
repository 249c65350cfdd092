"""Learns from which tools were called after which routes."""
