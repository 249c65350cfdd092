"""The store on PostgreSQL, shared by any number of replicas. Imported only when the `database` setting asks."""
