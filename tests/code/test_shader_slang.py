"""Loading and compiling Slang and HLSL."""

import functools
import shlex
import struct
import subprocess
import sys

import numpy as np
import pytest

import gpu
from gpu.code.shaders._interface import Interface
from gpu.code.shaders._shader import load_shader
from gpu.code.shaders.arguments._bindings import match
from gpu.code.shaders.compilers._slang import find_slang

from .test_shader_arguments import Buffer, relocated
from .test_shader_glsl import SAVED, save, width

pytestmark = pytest.mark.needs("slangpy")

SIZED = '{}\n[shader("compute")] [numthreads(SIZE, 1, 1)] void run() {{}}\n'


@functools.cache
def shader(source, **options):
    return load_shader(source=source, **options)


def test_imports_and_includes_as_people_save_them(tmp_path):
    """Slang itself takes a Latin-1 letter at the end of a comment for the start of one that spans the line's end."""
    folder, lines = tmp_path / "mes données #1", []
    for number, encode in enumerate(SAVED.values()):
        save(folder / f"lib/part-{number}.slang", encode(f"// café\npublic static const int N{number} = 1;\n"))
        lines.append(f"import lib.part_{number};")
    save(tmp_path / "common/taille é.h", SAVED["latin-1"]("// réglé\n#define MORE 2\n"))
    (tmp_path / "empty").mkdir()
    total = " + ".join(f"N{number}" for number in range(len(SAVED)))
    text = SIZED.format("\n".join([*lines, '#include "..\\common\\taille é.h"', f"#define SIZE (MORE * ({total}))"]))
    path = save(folder / "-mon shader.SLANG", SAVED["utf-16"](text))
    assert width(path, include_dirs=[tmp_path / "empty"], entry="run") == 2 * len(SAVED)


def test_the_cache_follows_imports_and_defines(tmp_path, monkeypatch):
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path / "cache"))
    runs, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *args, **options: runs.append(args) or run(*args, **options))
    path = save(tmp_path / "a.slang", SIZED.format("import outer;"))
    options = {"include_dirs": [tmp_path / "lib"], "defines": {"N": 2}, "entry": "run"}
    save(tmp_path / "lib/outer.slang", "__exported import inner;")
    save(tmp_path / "lib/inner.slang", "public static const int SIZE = N;")
    assert (width(path, **options), width(path, **options), len(runs)) == (2, 2, 1)
    save(tmp_path / "lib/inner.slang", "public static const int SIZE = N + 1;")
    assert width(path, **options) == 3
    save(tmp_path / "outer.slang", "public static const int SIZE = N * 5;")
    assert (width(path, **options | {"defines": {"N": 3}}), len(runs)) == (15, 3)


@pytest.mark.parametrize(
    ("module", "file", "line", "message"),
    [("\n\nstatic int SIZE = nonsense;", "part.slang", 3, "nonsense"), ("", "a.slang", 2, "SIZE")],
)
def test_errors_carry_the_users_file_and_line(tmp_path, module, file, line, message):
    save(tmp_path / "part.slang", module)
    with pytest.raises(gpu.CompileError, match=message) as caught:
        load_shader(save(tmp_path / "a.slang", SIZED.format("import part;")), entry="run")
    assert (caught.value.file, caught.value.line) == (str(tmp_path / file), line)
    assert "vkcuda-files" not in caught.value.log


def test_text_is_told_from_glsl_and_warnings_are_passed_on():
    source = "RWStructuredBuffer<int> x : register(u0);\n[numthreads(3, 1, 1)] void main() {\nx[0] = 1.5 * x[1]; }"
    with pytest.warns(UserWarning, match=r"(?s)implicit conversion.*<source>:3") as caught:
        assert width(source=source) == 3
    assert "register" not in str(caught[0].message)
    with pytest.raises(gpu.CompileError, match="#version"):
        load_shader(source=source, language="glsl")


def test_the_only_entry_point_of_a_stage_needs_no_name():
    source = SIZED.format("#define SIZE 4") + '[shader("vertex")] float4 corner() : SV_Position { return 0; }'
    assert width(source=source) == 4
    with pytest.raises(gpu.ArgumentError, match=r"fragment_entry=\. It has 'run' \(compute\), 'corner' \(vertex\)"):
        load_shader(source=source, stage="fragment")
    with pytest.raises(gpu.ArgumentError, match="no entry point 'walk'"):
        load_shader(source=source, entry="walk")


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
def test_slangc_comes_first_and_its_absence_is_named(tmp_path, monkeypatch):
    script = f'#!/bin/sh\necho used > {shlex.quote(str(tmp_path))}/mark\nexec {shlex.join(find_slang()[0])} "$@"\n'
    save(tmp_path / "bin/slangc", script).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert width(source=SIZED.format("#define SIZE 6"), entry="run") == 6 and (tmp_path / "mark").exists()
    save(tmp_path / "bin/slangc", "#!/bin/sh\necho 'lib/x.slang(7): error 30015: an older form' >&2\nexit 1")
    with pytest.raises(gpu.CompileError) as caught:
        load_shader(source=SIZED.format(""), entry="run")
    assert (caught.value.file, caught.value.line) == ("lib/x.slang", 7)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "slangpy", None)
    with pytest.raises(gpu.UnavailableError, match=r"vkcuda\[slang\]"):
        load_shader(source=SIZED.format(""))


POINTERS = """struct S { float a; uint b; };
    [numthreads(1, 1, 1)] void main(uniform float* o, uniform S* s, uniform float3* p, uniform float w[2]) {
        o[0] = s[1].a + p[1].x + w[1];
    }"""


def test_pointers_are_checked_by_their_stride():
    interface = Interface([shader(POINTERS, language="slang")])
    good = {"o": Buffer(1), "s": Buffer(4, interface.dtype("S", 0)), "p": Buffer((4, 3))}
    for w in ((1, 2), {"data": (1, 2)}, ((1, 2),)):
        assert relocated(interface.push.arguments(good | {"w": w}))[0] == struct.pack("<3Q2f", *[0x1000] * 3, 1, 2)
    for change, words in [
        ({"s": Buffer(4, "f4,u4,f4")}, "stride of 8 bytes, and those records have 12"),
        ({"p": Buffer((4, 4))}, "stride of 12"),
        ({"o": Buffer(4, "f8")}, "not float64"),
        ({"p": Buffer(2)}, "stride of 12|at least 12"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            interface.push.arguments(good | change | {"w": (1, 2)})


def test_names_and_layouts_are_the_sources():
    code = shader("""struct Particle { float3 at; float w[2]; float2x3 m; };
        RWStructuredBuffer<Particle> particles; ConstantBuffer<Particle> one; cbuffer Settings { float gain; }
        [numthreads(1, 1, 1)] void main(uniform StructuredBuffer<int> extra) {
            particles[extra[0]].at = one.at * gain;
        }""")
    interface = Interface([code])
    assert [binding.name for binding in code.bindings] == ["particles", "one", "Settings", "extra"]
    record = interface.dtype("particles", 0)
    assert [(name, offset, field.shape) for name, (field, offset) in record.fields.items()] == [
        ("at", 0, (3,)),
        ("w", 12, (2,)),
        ("m.T", 24, (3, 2)),
    ]
    assert match(code.bindings[:1], [Buffer(5, record)], {}, "s") and record.itemsize == 48
    data = interface.block_arguments(code.bindings[1], {"at": (1, 2, 3), "w": (4, 5), "m": np.zeros((2, 3))}).data
    assert struct.unpack_from("<3f4xf12xf", data) == (1, 2, 3, 4, 5)
