"""The config file as a file: parsing it, finding the servers in it, its variables, and its errors."""
