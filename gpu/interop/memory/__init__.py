"""Buffers and images: the pool that makes them, copies to and from them, wrapping and sharing."""
