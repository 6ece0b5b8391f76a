"""Shaders as data: compiling to SPIR-V, reading its interface, and matching resources and values to it."""
