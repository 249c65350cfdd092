"""The one database: its tables, migrations and queries. No SQL stands anywhere else."""
