"""CUDA kernels as data: source, PTX, cubins and fatbins, their signatures, and packing their arguments."""
