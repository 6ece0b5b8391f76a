"""The bridge: the only package that knows both Vulkan and CUDA. Its public names are exported from `gpu`."""
