"""Recordings: building their steps, running them, and timing them."""
