"""Code that is loaded on a device: compute and graphics pipelines, and CUDA modules."""
