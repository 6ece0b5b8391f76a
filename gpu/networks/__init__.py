"""Lowered networks as data, and their files. Nothing here imports PyTorch or touches a driver."""
