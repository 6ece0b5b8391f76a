"""Translates one kernel of a PTX module to C++ for the host.

Going through PTX leaves CUDA C++, with its host code and libraries, to NVIDIA's compilers, and leaves this package a
hundred-odd instructions whose meaning is specified. An instruction or modifier that is not listed is refused.
"""
