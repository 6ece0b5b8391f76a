"""A small renderer on the `vulkan` package. Only galaxy.py imports `gpu`."""
