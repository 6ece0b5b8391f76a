"""The C that an export is, what `export_c` refuses, and the command."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

import gpu
from gpu.export._export import plan_of
from gpu.networks import _file
from tests.interop.helpers import ADD, recorded
from tests.networks import handmade
from tests.support import native

ROOT = Path(__file__).parents[2]
ONCE = pytest.mark.routes("cpu", "nvx")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror", "-O2"]
SOURCE = """__global__ void put(float *x, float k) { *x = k; }
__global__ void follow(float **x) { **x = 1; }
__global__ void __cluster_dims__(2) paired(float *x) { *x = 1; }"""


def vkcuda(*words):
    return subprocess.run([sys.executable, "-m", "gpu", *map(str, words)], cwd=ROOT, capture_output=True, text=True)


@ONCE
@pytest.mark.parametrize(
    "compiler", ["gcc -xc -std=c99", "g++ -xc++ -std=c++11", "clang -xc -std=c99", "clang++ -xc++"]
)
def test_several_exports_with_hostile_names_compile_as_one_file(bridge, target, tmp_path, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("the compiler is not installed")
    text = '*/ #error "??/\\'
    code = replace(
        handmade.code(target), name=text, input_names=("class", "Class"), output_names=("/out.0", "9 é" + text)
    )
    _file.save(tmp_path / "a.vkn", [code], handmade.values())
    _file.save(tmp_path / "b.vkn", [handmade.lookup(target)], {"table": np.zeros(3, "f4")})
    x = bridge.zeros(1, "f4")
    work = recorded(
        bridge,
        "launch",
        bridge.module(source=SOURCE.split("\n")[0]).function(),
        1,
        1,
        x,
        gpu.param("errno"),
        label=text + "\n",
    )
    files = gpu.export_c(tmp_path / "a.vkn", tmp_path / "c" / "My net-2.c") + gpu.export_c(
        tmp_path / "b.vkn", tmp_path / "c/int"
    )
    files += gpu.export_c(work, tmp_path / "c/vkcuda_runtime", operands={text: x}) + gpu.export_c(
        work, tmp_path / "c/own"
    )
    assert files[0].name == "my_net_2.h" and len(set(files)) == 4 * 3 + 2
    source = "".join(f'#include "{each}"\n' for each in set(files) if each.suffix == ".c")
    result = subprocess.run(
        [*compiler.split(), *STRICT, "-c", "-", "-o", tmp_path / "all.o"], input=source, text=True, capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    needed = subprocess.check_output(["nm", "-u", "-j", tmp_path / "all.o"], text=True).split()
    assert all(name.startswith(("mem", "str", "_")) or name in ("calloc", "free", "bcmp") for name in needed), needed


def test_barriers_stand_where_the_planner_puts_them():
    from gpu.export._networks import plan_network

    assert plan_network([handmade.code(80)], handmade.values()).builds[0].barriers() == [False, False, True]


@ONCE
def test_what_cannot_be_exported_is_named(bridge, tmp_path):
    put = bridge.module(source=SOURCE.split("\n")[0]).function()
    follow = bridge.module(source=SOURCE.split("\n")[1]).function()
    x, image = bridge.zeros(4, "f4"), bridge.image(width=2, height=2, format="r32f")
    plain = recorded(bridge, "launch", put, 1, 1, x, 1.0)
    for program, operands, words in [
        (recorded(bridge, "dispatch", bridge.shader(source=ADD), 1, x.view("i4"), push=[1]), None, "step 'dispatch"),
        (recorded(bridge, "fill", image, 0), None, "step 'fill Image'"),
        (recorded(bridge, "launch", follow, 1, 1, bridge.pointers([x])), None, "'launch follow' .* follows addresses"),
        (plain, {"x": x[1:]}, "not all within the operand"),
        (plain, {"x": x, "y": x[:2]}, "share memory"),
        (plain, {"x": bridge.zeros(1, "f4")}, "no step of the recording uses the operand 'x'"),
        (plain, {"x": 3}, "from names to buffers and images"),
        (put, None, "takes a network, a saved one's path or a recording"),
    ]:
        with pytest.raises((gpu.UnsupportedError, gpu.ArgumentError), match=words):
            gpu.export_c(program, tmp_path / "out/refused", operands=operands)
    assert not (tmp_path / "out").exists()
    images = plan_of(plain, targets=["sm_86"]).builds[0].steps[0].action.kernel.images
    assert images[0].is_cubin and not images[-1].is_cubin


@pytest.mark.routes("cpu")
def test_the_runtime_under_the_address_sanitizer(route):
    library = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    preload = f"{library} {subprocess.check_output(['cc', '-print-file-name=libstdc++.so'], text=True).strip()}"
    variables = os.environ | {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0"}  # the tests count blocks
    # The sanitizer makes every dlopen its own, so NVRTC would not find the library that lies beside it.
    beside = os.path.dirname(load_nvidia_dynamic_lib("nvrtc").abs_path)
    variables["LD_LIBRARY_PATH"] = native.prepend(beside, os.environ.get("LD_LIBRARY_PATH"))
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", "tests/export/test_runtime.py"]
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0 and "13 passed" in result.stdout, result.stdout[-3000:] + result.stderr[-3000:]


@ONCE
@pytest.mark.needs("torch", "triton", "onnx", "onnxruntime")
def test_the_command_takes_an_onnx_file_to_c(bridge, export, tmp_path):
    import onnx

    from tests.onnx.helpers import model, noise, run, runtime

    made = model(
        "(float[1,8,H,W] x) => (float[] y) { a = Conv<pads=[1,1,1,1]>(x, w) y = Relu(a) }", w=noise(4, 8, 3, 3)
    )
    onnx.save(made, file := tmp_path / "m.onnx")
    assert "give a typical shape for it" in vkcuda("export", file, "-o", tmp_path / "m.vkn").stderr
    options = ["--shape", "x=1,8,6,6", "--dtype", "float16", "--target", "sm_80", "--c", tmp_path / "c/m"]
    result = vkcuda("export", file, "-o", tmp_path / "m.vkn", *options)
    assert result.returncode == 0 and "m.bin" in result.stdout, result.stderr
    x, y = bridge.array(noise(1, 8, 9, 5).astype("f2")), bridge.zeros((1, 4, 9, 5), "f2")
    with export(tmp_path / "m.vkn").create(max_h=9) as net:
        net.run(x=x, y=y, h=9, w=5)
    np.testing.assert_array_equal(y.numpy(), run(bridge, bridge.network(tmp_path / "m.vkn"), x.numpy())[0])
    np.testing.assert_allclose(y.numpy(), runtime(made, x.numpy().astype("f4"))[0], atol=0.03)
    assert vkcuda("export", tmp_path / "m.vkn", "--dtype", "f2", "--c", tmp_path / "c/m").returncode == 2


@ONCE
@pytest.mark.needs("torch", "triton")
def test_a_large_model_of_fixed_shapes_has_no_sizes_among_its_arguments(bridge, export, tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr("gpu.torch._shipping._MANY", 0)
    torch.manual_seed(0)
    convolution, x = torch.nn.Conv2d(3, 4, 3).eval(), torch.randn(1, 3, 33, 40)
    gpu.torch.export(path := tmp_path / "m.vkn", lambda x: convolution(x).softmax(1), x, targets=["sm_80"])
    given, y = bridge.array(x.numpy()), bridge.zeros((1, 4, 31, 38), "f4")
    with export(path).create() as made:
        made.run(x=given, output=y)
    assert "max_" not in (tmp_path / "net.h").read_text()
    np.testing.assert_allclose(y.numpy(), convolution(x).softmax(1).detach(), atol=2e-3)


@ONCE
@pytest.mark.needs("torch", "triton")
def test_a_training_step_learns_as_it_does_in_python(bridge, export, tmp_path):
    import torch

    torch.manual_seed(0)
    model, x = torch.nn.Linear(4, 2), torch.randn(8, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    gpu.torch.export_training(
        path := tmp_path / "step.vkn", lambda x: model(x).square().mean(), optimizer, x, targets=["sm_80"]
    )
    step, given, ours, theirs = bridge.network(path), bridge.array(x.numpy()), *(bridge.zeros((), "f4") for _ in "ab")
    losses = []
    with export(path).create() as made:
        for rate in (None, 0.3, None):
            made.run(2, x=given, output=ours, lr=rate or 0)
            work = recorded(bridge, "run", step, given, out=theirs, lr=rate)
            work.submit(), work.submit()
            losses.append(theirs.numpy())
            assert ours.numpy() == losses[-1]
    assert losses[-1] < losses[0] / 2
