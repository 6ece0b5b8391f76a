"""Ordinary Triton kernels, which know nothing of Vulkan. triton_attention.py runs them."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel


@triton.jit
def softmax(x, out, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    values = tl.load(x + row)
    powers = tl.exp(values - tl.max(values, axis=0))
    tl.store(out + row, powers / tl.sum(powers, axis=0))


@triton.jit
def matmul(a, b, out, ROWS: tl.constexpr, INNER: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inner, columns = tl.arange(0, INNER), tl.arange(0, COLUMNS)
    left = tl.load(a + rows[:, None] * INNER + inner[None, :])
    right = tl.load(b + inner[:, None] * COLUMNS + columns[None, :])
    tl.store(out + rows[:, None] * COLUMNS + columns[None, :], tl.dot(left, right, input_precision="ieee"))


def build(kernel: triton.JITFunction, capability: tuple[int, int], **constants: int) -> CompiledKernel:
    """Compile a kernel whose other arguments are float32 pointers. What `kernel.warmup` returns serves as well."""
    signature = {name: "constexpr" if name in constants else "*fp32" for name in kernel.arg_names}
    major, minor = capability
    return triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 10 * major + minor, 32))
