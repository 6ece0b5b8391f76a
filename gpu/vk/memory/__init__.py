"""Device memory, and the buffers and images that lie in it."""
