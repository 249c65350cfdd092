"""What agents remember between turns and across clients: facts, notes and handoffs, each readable by its roles."""
