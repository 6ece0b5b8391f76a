"""Odd file names, and a disk with no room."""

import os
import sys

import pytest

import gpu
from gpu.code.shaders._shader import load_shader
from tests.interop.helpers import child, run

BODIES = {
    "comp": "#version 460\n{}\nlayout(binding = 0) buffer O {{ int o[]; }}; void main() {{ o[0] = N; }}",
    "slang": "{}\nRWStructuredBuffer<int> o; [numthreads(1, 1, 1)] void main() {{ o[0] = N; }}",
}
LANGUAGES = ["comp", pytest.param("slang", marks=pytest.mark.needs("slangpy"))]
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file names and limits")


@linux
@pytest.mark.parametrize("suffix", LANGUAGES)
@pytest.mark.parametrize("name", [b"q\"uo'te", b"caf\xe9", b"-o $(x) %s", b"back\\slash"])
def test_any_name_for_a_shader_and_its_folder(bridge, tmp_path, suffix, name):
    (folder := tmp_path / os.fsdecode(name)).mkdir()
    (folder / "n.h").write_text("#define N 7")
    (path := folder / f"{folder.name}.{suffix}").write_text(BODIES[suffix].format('#include "n.h"'))
    out = bridge.zeros(1, "i4")
    run(bridge, "dispatch", bridge.shader(path), 1, out)
    assert out.numpy() == 7
    path.write_text(BODIES[suffix].format("oops"))
    with pytest.raises(gpu.CompileError) as caught:
        load_shader(path)
    assert caught.value.file == str(path)


@linux
@pytest.mark.parametrize("suffix", LANGUAGES)
@pytest.mark.parametrize("on_disk", ["utf-8", "latin-1"])
def test_a_latin_1_file_includes_a_name_with_an_accent(tmp_path, suffix, on_disk):
    (tmp_path / os.fsdecode("café.h".encode(on_disk))).write_text("#define N 7")
    (path := tmp_path / f"a.{suffix}").write_text(BODIES[suffix].format('#include "café.h"'), "latin-1")
    assert [each.name for each in load_shader(path).bindings] == ["o"]


@linux
@pytest.mark.parametrize("suffix", LANGUAGES)
def test_a_full_disk_is_named_and_leaves_nothing_in_the_cache(suffix):
    """The limits let nothing be written, and then the source but only the start of the output."""
    script = f"""
        import resource, signal, uuid, pytest
        from gpu.code.shaders._shader import load_shader
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        source = {BODIES[suffix].format("#define N 7")!r} + f" // {{uuid.uuid4()}}"
        for limit in (0, 300):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            with pytest.raises(gpu.UnavailableError, match="free some space"):
                load_shader(source=source)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert load_shader(source=source).bindings
    """
    child(script, "cpu")
