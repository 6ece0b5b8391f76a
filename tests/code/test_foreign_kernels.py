import struct
from types import SimpleNamespace

import pytest

import gpu
from gpu.code.cuda._module import load
from gpu.code.cuda.binaries._ptx_edits import with_version

from .cuda_samples import BASE, SCALE, Array, build, locate

SIGNATURE = {"x": "*kfp32", "out": "*fp16", "gain": "fp32", "stride": "constexpr", "n": "i32", "BLOCK": "constexpr"}
CONSTANTS = {(3,): 1, (5,): 256}
ATTRIBUTES = {(0,): [["tt.divisibility", 16]], (1,): [], (4,): [["tt.divisibility", 16]]}
TEMPLATE = "template <class T> __global__ void fill(T* x) { *x = VALUE; }"


def compile_with_triton(name, *source, target=90):
    import triton
    from triton.backends.compiler import GPUTarget

    from . import triton_kernels

    return triton.compile(
        triton.compiler.ASTSource(getattr(triton_kernels, name), *source),
        GPUTarget("cuda", target, 32),
        {"ptx_version": 87},
    )


def imitation(signature=SIGNATURE, **metadata):
    """What Triton 3.6 makes of triton_kernels.scale, for machines without it."""
    built = build('extern "C" __global__ void scale(void*, void*, float, int, void*, void*) {}')
    parameters = [SimpleNamespace(name=name, is_constexpr=name == "BLOCK") for name in signature]
    function = SimpleNamespace(arg_names=list(signature), params=parameters)
    return SimpleNamespace(
        asm={"cubin": built.data, "ptx": with_version(built.ptx, (8, 0))},
        metadata=SimpleNamespace(name="scale", num_warps=4, shared=16, **metadata),
        src=SimpleNamespace(fn=function, signature=signature, constants=CONSTANTS, attrs=ATTRIBUTES),
    )


@pytest.fixture(scope="module", params=["imitation", pytest.param("real", marks=pytest.mark.needs("triton"))])
def compiled(request):
    return (
        imitation() if request.param == "imitation" else compile_with_triton("scale", SIGNATURE, CONSTANTS, ATTRIBUTES)
    )


@pytest.mark.parametrize("want", ["cubin", "ptx"])
def test_triton_launch_convention(compiled, want):
    binary = load(compiled).build(90, want=want, driver_version=13000)
    assert binary.format == (want if want in compiled.asm else "cubin") and not binary.has_mutable_globals
    kernel, x, out = binary.kernel(), Array(), Array("f2")[1:]
    expected = struct.pack("<QQfiQQ", BASE, BASE + 2, 2.0, 32, 0, 0)
    for constexprs in ((), (256,)):
        assert kernel.pack((x, out, 2.0, 1, 32, *constexprs), locate)[:3] == (expected, [x], [out])
    assert kernel.geometry(3, None, None) == (3, 1, 1, 128, 1, 1, compiled.metadata.shared)
    assert (kernel.static_shared, kernel.stream_only) == (0, None)


def test_what_triton_assumed_is_enforced(compiled):
    kernel, x, out = load(compiled).build(90).kernel(), Array(), Array("f2")
    kernel.pack((x, out, 2.0, 1, 32), locate)
    for args, message in [
        ((x[1:], out, 2.0, 1, 32), "aligned to 16"),
        ((x, x, 2.0, 1, 32), "buffer of float16"),
        ((x, out, 2.0, 2, 32), "stride=1, not 2"),
        ((x, out, 2.0, gpu.param("stride"), 32), "stride=1"),
        ((x, out, 2.0, 1, 33), "multiples of 16"),
        ((x, out, 2.0, 1, 32, 128), "BLOCK=256"),
        ((x, out, 2.0, 32), r"\[BLOCK\]\) takes 5 or 6"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            kernel.pack(args, locate)
    (late,) = kernel.pack((x, out, 2.0, 1, gpu.param("n")), locate)[3]
    with pytest.raises(gpu.ArgumentError, match="multiples of 16"):
        late.encode(17)
    for block, shared in ((256, None), (None, 0)):
        with pytest.raises(gpu.ArgumentError, match="scale"):
            kernel.geometry(1, block, shared)


@pytest.mark.needs("triton")
def test_triton_tuples_and_small_scalars():
    compiled = compile_with_triton("pick", {"pair": ("*i64", "i64"), "flag": "u1", "small": "i16"})
    data = load(compiled).build(90).kernel().pack(((Array("i8"), 5), True, -2), locate)[0]
    assert data == struct.pack("@Qq?hQQ", BASE, 5, True, -2, 0, 0)


def test_triton_kernels_that_need_tritons_launcher():
    for compiled, message in [
        (imitation(global_scratch_size=128), "scratch memory"),
        (imitation(num_ctas=2), "num_ctas=1"),
        (imitation(SIGNATURE | {"x": "tensordesc<fp32[16]>"}), "tensordesc"),
        (imitation(SIGNATURE | {"n": "i64"}), "version of Triton"),
    ]:
        with pytest.raises(gpu.UnsupportedError, match=message):
            load(compiled).build(90).kernel()
    assert load(imitation(launch_cooperative_grid=True)).build(90).kernel().cooperative


def test_a_raw_kernel_is_known_by_its_attributes():
    raw = SimpleNamespace(code=SCALE + TEMPLATE, name="fill<int>", options=("-DVALUE=1",), backend="nvrtc")
    code = load(raw)
    assert code.options == ("-ftz=true",) and code.build(90).kernel().name == "fill<int>"


@pytest.mark.needs("cupy")
def test_cupy_kernels():
    import cupy

    source = '#include <cupy/complex.cuh>\nextern "C" __global__ void turn(complex<float>* z, complex<float> w) {}\n'
    kernel = load(cupy.RawKernel(SCALE + source, "turn")).build(90).kernel()
    assert kernel.pack((Array("c8"), 1j), locate)[0] == struct.pack("<Qff", BASE, 0, 1)


@pytest.mark.needs("cuda", "cupy")
def test_cupy_modules(tmp_path):
    import cupy

    module = cupy.RawModule(code=TEMPLATE, options=("-DVALUE=1",), name_expressions=["fill<float>"])
    assert load(module).build(90).kernel_names == ("fill<float>",)
    target = int(cupy.cuda.Device().compute_capability)
    (tmp_path / "k.cubin").write_bytes(load(source=SCALE).build(target).data)
    assert load(cupy.RawModule(path=str(tmp_path / "k.cubin"))).build(target).kernel_names == ("scale",)


def test_cuda_core_object_code(tmp_path):
    core = pytest.importorskip("cuda.core", exc_type=ImportError)
    binary = build(TEMPLATE, defines={"VALUE": 1}, templates=["fill<float>"])
    symbol = binary.kernel().symbol
    compiled = core.ObjectCode.from_cubin(binary.data, symbol_mapping={"mine": symbol.encode()})
    assert load(compiled).build(90).kernel("mine").symbol == symbol
    (tmp_path / "k.cubin").write_bytes(binary.data)
    assert load(core.ObjectCode.from_cubin(str(tmp_path / "k.cubin"))).build(90).kernel("fill").symbol == symbol
    with pytest.raises(gpu.UnsupportedError, match="linked"):
        load(core.ObjectCode.from_ltoir(b"not yet machine code"))
