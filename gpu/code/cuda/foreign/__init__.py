"""Kernels that other libraries made."""
