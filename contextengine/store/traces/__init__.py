"""Traces, their totals, and the ledger of model calls."""
