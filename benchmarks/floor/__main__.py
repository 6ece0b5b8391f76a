"""Build the floor in the current folder, and become it. The argument names its queue family."""

import os
import subprocess
import sys
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

import gpu.cuda
from gpu.code.cuda._module import load
from gpu.code.shaders._shader import load_shader

from ..cases import KERNELS

# The floor runs the very binaries that this library runs.
major, minor = gpu.cuda.devices()[0].compute_capability
Path("kernels.cubin").write_bytes(load(KERNELS / "kernels.cu").build(10 * major + minor).data)
Path("add_two.spv").write_bytes(load_shader(KERNELS / "add_two.comp").spirv)

command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O2", str(Path(__file__).with_name("floor.cpp")), "-o", "floor"]
if headers := find_nvidia_header_directory("cudart"):
    command += ["-idirafter", headers]
subprocess.run([*command, "-l:libcuda.so.1", "-l:libvulkan.so.1"], check=True)
os.execv("./floor", ["floor", *sys.argv[1:]])
