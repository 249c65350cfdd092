"""Adapters that put the engine into LangChain, LangGraph and multi-role agents. They use only its public methods."""
