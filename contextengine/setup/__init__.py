"""Setup: finds the servers in the clients' files, moves them behind the proxy and back, and checks their health.

A *source* is one list of servers in a client's file. A *plan* says what would happen to each server, and writes
nothing. The *journal* remembers what was done, for a second run and for undoing it. Nothing here prints or asks.
"""
