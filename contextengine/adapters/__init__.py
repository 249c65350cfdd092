"""The engine in other frameworks' terms, and for several roles at once. Only its public methods are used."""
