"""What the user set: the servers, the settings, and the file forms they come in. It starts nothing."""
