"""What the tests share: a proxy's home, clients to drive it with, and the real servers."""
