"""Adapters that put the engine into agent frameworks, and into agents with several roles."""
