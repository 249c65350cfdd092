"""Finds, ranks and shows the records that a query needs."""
