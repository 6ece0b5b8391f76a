"""The kernels of a binary, and checking and packing their arguments."""
