"""Erases records, and every copy of them in the other tables."""
