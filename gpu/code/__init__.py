"""Kernels and shaders as data: load, compile, cache, reflect, pack arguments. Private; touches no device."""
