"""Changes a JSON or TOML file and keeps its comments and layout."""
