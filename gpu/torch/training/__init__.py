"""A training step as a network: forward, backward and the optimizer become one graph that replaces its own weights."""
