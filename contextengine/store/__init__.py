"""The store: the one database, with its tables, migrations and queries. No other package holds SQL."""
