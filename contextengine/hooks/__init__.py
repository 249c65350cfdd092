"""Adds context to a client's conversation from its hooks: pins at the start, and notes and tool cards with a prompt.

A hook is a short process that the client starts for each prompt. `formats` and `channel` are all that it imports to ask
the running proxy, so they use only the standard library. The proxy answers in `listener`, with an `injector`.
"""
