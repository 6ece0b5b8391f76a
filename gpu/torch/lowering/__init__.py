"""From a traced graph to cubins and launches. Provisional: it follows the versions of PyTorch and Triton.

Products and attention become kernels written here, for the 48 KiB of shared memory that a queue gives a multiprocessor.
Inductor writes kernels for everything between them, and Triton compiles both kinds.
"""
