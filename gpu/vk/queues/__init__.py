"""Queues, their command buffers, and what orders work in and between them."""
