import gc

import numpy as np
import pytest

import gpu
import gpu.cuda
from gpu.cuda import JitOptions
from gpu.cuda._context import parent_of
from gpu.cuda._shareable import ShareableMemory

from .helpers import BAD_PTX, KERNELS, PTX, Interface, Tensor, briefly_held, capturing, context_flags, current, kinds

pytestmark = pytest.mark.needs("driver")


@pytest.fixture
def ptx_file(tmp_path):
    path = tmp_path / "idle.ptx"
    path.write_text(PTX)
    return path


def test_a_kernel_runs_on_slices_addresses_and_foreign_tensors(context, stream, scale):
    ones, out = context.array(np.ones(4, "f4")), context.zeros((4, 4), "f4")
    scale.launch(1, 4, ones, out[0], 1.5, 4)
    scale.launch((2, 1), (2, 1, 1), Tensor(ones), Tensor(out[1]), 2, 4, stream=stream)
    scale.launch(1, 4, Interface(ones, data=(ones.pointer, True)), Interface(out[2]), np.float32(3), 4, stream=stream)
    scale.launch(1, 4, ones.pointer, out[3].pointer, 4.0, 2, stream=stream.handle)
    assert out.numpy(stream=stream).tolist() == [[1.5] * 4, [2] * 4, [3] * 4, [4, 4, 0, 0]]


def test_bad_arguments_launch_nothing(context, scale):
    ones, out = context.array(np.ones(4, "f4")), context.zeros(4, "f4")
    for args, message in [
        ((ones, out, 1.0), "takes 4 arguments, not 3"),
        ((ones, out, 1.0, 4.5), "argument 4"),
        ((ones.view("i4"), out, 1.0, 4), "int32"),
        ((Tensor(ones.view("f8")), out, 1.0, 4), "float64"),
        ((np.ones(4, "f4"), out, 1.0, 4), "argument 1 of scale is in host memory"),
        ((Interface(ones, shape=(2,), strides=(8,)), out, 1.0, 2), "argument 1 of scale is not contiguous"),
        ((ones, Interface(out, data=(out.pointer, True)), 1.0, 4), "read-only"),
        ((ones, out, gpu.param("gain"), 4), "belongs in a recording"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            scale.launch(1, 4, *args)
    with pytest.raises(gpu.ArgumentError, match="block"):
        scale.launch(1, 2048, ones, out, 1.0, 4)
    ones.close()
    with pytest.raises(gpu.ClosedError):
        scale.launch(1, 4, ones, out, 1.0, 4)
    assert not out.numpy().any()


@pytest.mark.needs("standin")
def test_a_tensor_on_another_device_is_refused(context, scale):
    with gpu.cuda.Context(1) as other, pytest.raises(gpu.ArgumentError, match="on CUDA device 1"):
        scale.launch(1, 1, Tensor(other.empty(1, "f4")), None, 1.0, 0)


def test_symbols_are_read_and_written(context, stream, module):
    out, function = context.zeros(1, "f4"), module.function("use_symbols")
    gains, launches = module.symbol("gains", "f4"), module.symbol("launches", "i4")
    assert gains.numpy().tolist() == [1, 2]
    gains.write([10, 20])
    with briefly_held(context, stream):
        function.launch(1, 1, out, stream=stream)
        assert launches.numpy() == 1
    assert out.numpy() == 30
    assert module._symbol("gains") == (gains.pointer, 8)
    assert context.load_module(KERNELS).symbol("launches", "i4").numpy() == 0
    with pytest.raises(gpu.ArgumentError, match="whole number of float64"):
        module.symbol("launches", "f8")
    with pytest.raises(gpu.ArgumentError, match="gains"):
        module.symbol("missing")


def test_shared_memory_above_48_kib_is_opted_into(context, module):
    function, out = module.function("through_shared"), context.zeros(1, "i4")
    function.launch(1, 2, out, 15_000, shared_bytes=60_004)
    assert out.numpy() == 7
    with pytest.raises(gpu.ArgumentError, match="1,000,000 dynamic bytes"):
        function.launch(1, 2, out, 0, shared_bytes=1_000_000)


@pytest.mark.needs("cuda")
def test_a_kernel_that_synchronizes_its_grid_is_launched_cooperatively(context):
    source = """
        #include <cooperative_groups.h>
        __global__ void swap(int *words) {
            int mine = words[blockIdx.x];
            cooperative_groups::this_grid().sync();
            words[1 - blockIdx.x] = mine;
        }
    """
    words, swap = context.array([1, 2], "i4"), context.load_module(source=source).function("swap")
    assert swap._kernel.cooperative  # an ordinary launch would trap
    swap.launch(2, 1, words)
    assert words.numpy().tolist() == [2, 1]


def test_a_function_keeps_its_module(context):
    with context.load_module(source=PTX) as module:
        assert module.kernel_names == ("nothing",)
        function = module.function("nothing")
        with pytest.raises(gpu.ArgumentError, match="nothing"):
            module.function("something")
    context.trim()
    function.launch(1, 1)
    with pytest.raises(gpu.ClosedError):
        module.function("nothing")
    function.close()
    context.trim()
    assert kinds() == ["CUDA context"]


def test_a_refusal_has_the_drivers_log(context):
    with pytest.raises(gpu.CompileError, match="frobnicate"):
        context.load_module(source=BAD_PTX)


def test_jit_options_apply_to_source_too(context):
    module = context.load_module(KERNELS, jit=JitOptions(max_registers=32, optimization_level=2, line_info=True))
    out = context.array([2], "f4")
    module.function("scale").launch(1, 1, out, out, 3.0, 1)
    assert out.numpy() == 6
    with pytest.raises(gpu.ArgumentError, match="optimization_level"):
        JitOptions(optimization_level=9)
    with pytest.raises(gpu.ArgumentError, match="JitOptions"):
        context.load_module(KERNELS, jit={"max_registers": 32})


def test_jit_options_are_refused_for_a_cubin(context):
    cubin = gpu.compile(KERNELS, target="sm_{}{}".format(*context.device.compute_capability)).binary
    with pytest.raises(gpu.ArgumentError, match="is a cubin, which jit= cannot change"):
        context.load_module(source=cubin, jit=JitOptions(max_registers=32))
    assert "scale" in context.load_module(source=cubin, jit=JitOptions(verbose=True)).kernel_names


def test_collection_during_a_capture_leaves_it_valid(context, stream, scale):
    ones, out = context.array(np.ones(4, "f4")), context.zeros(4, "f4")
    scale.launch(1, 4, Interface(ones), out, 1.0, 4, stream=stream)  # leaves a loan to poll
    litter = [context.load_module(source=PTX), context.empty(4, "u1"), context.pinned(4, "u1"), context.stream()]
    litter += [context.event(), ShareableMemory(parent_of(context), 1, None), gpu.cuda.Context(), litter]
    with capturing(context, stream):
        scale.launch(1, 4, Tensor(ones), out, 2.0, 4, stream=stream)
        del litter
        gc.collect()
        assert "CUDA event" not in kinds() and "CUDA module" in kinds()
    assert (out.numpy() == 1).all()


def test_open_all_loads_every_module_on_every_device(ptx_file):
    before = current()
    with gpu.cuda.open_all([KERNELS, ptx_file], scheduling="yield", jit=JitOptions(max_registers=40)) as opened:
        assert current() == before
        assert [context.device for context in opened] == gpu.cuda.devices()
        for ordinal, context in enumerate(opened):
            assert opened[ordinal] is context and context_flags(context) & 0x7 == 2
            with context.array([2], "f4") as x, opened.module("kernels", device=ordinal).function("scale") as scale:
                scale.launch(1, 1, x, x, 4.0, 1)
                assert x.numpy() == 8
        assert opened.module("idle", device=0).kernel_names == ("nothing",)
        with pytest.raises(gpu.ArgumentError, match=r"\['kernels', 'idle'\]"):
            opened.module("other", device=0)
        with pytest.raises(gpu.ArgumentError, match=f"{len(opened)} devices"):
            opened[len(opened)]
    assert not kinds()


def test_open_all_undoes_everything_and_names_the_device_file_and_log(tmp_path, ptx_file):
    bad = tmp_path / "bad.ptx"
    bad.write_text(BAD_PTX)
    with pytest.raises(gpu.CompileError, match=r"(?s)bad\.ptx on device 0 .*frobnicate"):
        gpu.cuda.open_all({"good": ptx_file, "bad": bad})
    assert not kinds()


def test_open_all_checks_its_list_first(ptx_file):
    for modules, message in [(str(ptx_file), "list of paths"), ([ptx_file] * 2, "both be named"), ([3], "its path")]:
        with pytest.raises(gpu.ArgumentError, match=message):
            gpu.cuda.open_all(modules)


@pytest.mark.needs("standin")
def test_open_all_passes_jit_options_and_undoes_earlier_devices(control, ptx_file):
    before = control.live()
    with control.fail("cuModuleLoadDataEx", 218, nth=3), pytest.raises(gpu.CompileError, match="on device 2"):
        gpu.cuda.open_all([ptx_file], jit=JitOptions(max_registers=40, optimization_level=0))
    assert control.live() == before
    loads = control.log("module")
    assert [load["device"] for load in loads] == [0, 1]
    assert all([0, 40] in load["options"] and [7, 0] in load["options"] for load in loads)


def test_a_struct_takes_memory_by_its_members_names(context):
    source = """
    struct Sum { const float* parts[2]; float* total; float gain; };
    __constant__ float bias;
    __global__ void add(Sum s) { *s.total = (*s.parts[0] + *s.parts[1]) * s.gain; }
    """
    module, x, total = context.load_module(source=source), context.array(np.float32([1, 2])), context.zeros(1, "f4")
    module.function().launch(1, 1, {"parts": [x, x[1:]], "total": total, "gain": 3})
    assert total.numpy().tolist() == [9]
    with pytest.raises(gpu.ArgumentError, match="is float, not int32"):
        module.symbol("bias", "i4")
