"""What is kept about servers and tools: listings, trusted definitions, vectors and past use."""
