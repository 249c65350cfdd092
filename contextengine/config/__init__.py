"""The configuration: the servers, the settings, and the file formats that they come in. It starts nothing."""
