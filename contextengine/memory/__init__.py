"""What agents remember between turns and across clients: facts, notes, events and handoffs, each readable by its roles.

The store decides who may read a record. Nothing here sees one that its caller may not.
"""
