"""The vocabulary that every other package shares: Block, Source, Pack, Record, Toolset and Trace.

It knows no database, transport or model, and imports only the standard library.
"""
