"""CUDA modules on a bridge, and the route that each launch takes."""
