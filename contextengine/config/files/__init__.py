"""Reading a config file: parsing it, filling in its variables, and wording its errors."""
