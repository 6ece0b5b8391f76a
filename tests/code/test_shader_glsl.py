"""Loading and compiling GLSL."""

import codecs
import shutil
import subprocess

import pytest

import gpu
from gpu.code.shaders._shader import load_shader

SIZED = "#version 450\n{}\nlayout(local_size_x = SIZE) in;\nvoid main() {{}}\n"
PLAIN = SIZED.format("#define SIZE 8")


def width(*args, **options):
    return load_shader(*args, **options).specializer.specialize(None).local_size[0]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture(params=["glslangValidator", "glslc"])
def compiler(request, tmp_path_factory, monkeypatch):
    """Leaves only one compiler on PATH."""
    if not (program := shutil.which(request.param)):
        pytest.skip(f"{request.param} is not installed")
    folder = tmp_path_factory.mktemp("bin")
    (folder / request.param).symlink_to(program)
    monkeypatch.setenv("PATH", str(folder))


SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing nul": lambda text: text.encode() + b"\0",
}


@pytest.mark.parametrize("form", SAVED)
def test_files_and_their_includes_as_people_save_them(tmp_path, form):
    folder = tmp_path / "mes données"
    save(folder / "taille é.GLSL", SAVED[form]("// largeur réglée\n#define SIZE 8\n"))
    path = save(folder / "-mon shader.COMP", SAVED[form]("// café\n" + SIZED.format('#include "taille é.GLSL"')))
    assert load_shader(path).spirv == load_shader(source=PLAIN).spirv


def test_includes_are_found_beside_their_includer_and_then_in_include_dirs(tmp_path, compiler):
    save(tmp_path / "lib/outer.glsl", '#include "inner.glsl"\n#include <two.glsl>\n#define SIZE (ONE * TWO)')
    save(tmp_path / "lib/inner.glsl", "#define ONE 3")
    save(tmp_path / "extra/inner.glsl", "#define ONE 100")
    save(tmp_path / "extra/two.glsl", "#define TWO 5")
    path = save(tmp_path / "a.comp", SIZED.format('#include "lib\\outer.glsl"'))
    assert width(path, include_dirs=[tmp_path / "extra"]) == 15
    assert (
        width(source=SIZED.format('#include "inner.glsl"'), defines={"SIZE": "ONE"}, include_dirs=tmp_path / "extra")
        == 100
    )


def test_guards_conditions_and_comments_around_includes(tmp_path, compiler):
    save(tmp_path / "once.glsl", '#pragma once\n#include "guarded.glsl"\nconst int A = 2;')
    save(tmp_path / "guarded.glsl", '#ifndef G\n#define G\n#include "once.glsl"\nconst int B = 3;\n#endif')
    lines = """#extension GL_GOOGLE_include_directive : require
        #include "once.glsl" // first
        #include "./once.glsl"
        /* #include "absent.glsl" */ // #pragma once
        #if 0
        #include "absent.glsl"
        #endif
        #define SIZE (A * B)"""
    assert width(save(tmp_path / "a.comp", SIZED.format(lines))) == 6


@pytest.mark.parametrize(
    ("header", "file", "line", "message"),
    [
        ("#pragma once\n\nint x = nonsense;", "h é.glsl", 3, "nonsense"),
        ('\n#include "absent.glsl"', "h é.glsl", 2, "cannot find the include absent.glsl"),
        ("", "a.comp", 5, "SIZE"),
    ],
)
def test_errors_carry_the_users_file_and_line(tmp_path, compiler, header, file, line, message):
    save(tmp_path / "h é.glsl", header)
    with pytest.raises(gpu.CompileError, match=message) as caught:
        load_shader(save(tmp_path / "a.comp", "/* a\ncomment */" + SIZED.format('#include "h é.glsl"\n')))
    assert (caught.value.file, caught.value.line) == (str(tmp_path / file), line)
    assert f"{tmp_path / file}:{line}" in caught.value.log
    assert "vkcuda-0" not in caught.value.log


def test_a_header_that_includes_itself_is_an_error(tmp_path, compiler):
    save(tmp_path / "h.glsl", '#include "h.glsl"')
    with pytest.raises(gpu.CompileError, match="include") as caught:
        load_shader(save(tmp_path / "a.comp", SIZED.format('#include "h.glsl"')))
    assert caught.value.file == str(tmp_path / "h.glsl")


def test_a_missing_version_is_named():
    with pytest.raises(gpu.CompileError, match="#version"):
        load_shader(source="void main() {}")


def test_defines(compiler):
    source = SIZED.format("#if ON && FLAG && !OFF\n#define SIZE N\n#endif")
    assert width(source=source, defines={"N": "2 + 3", "ON": True, "OFF": False, "FLAG": None}) == 5


@pytest.mark.parametrize("defines", [{"A B": 1}, {"A": "1\n#error"}, {"A": "1\\"}, {"A": [1]}, ["A"]])
def test_defines_stay_one_line_of_text(defines):
    with pytest.raises(gpu.ArgumentError, match=r"define|macro"):
        load_shader(source=PLAIN, defines=defines)


def test_entry_picks_a_glsl_function(compiler):
    source = "#version 450\nshared float a[3], b[5];\nvoid main() { a[0] = 1; }\nvoid other() { b[0] = 1; }"
    assert b"other(" in load_shader(source=source, entry="other").spirv
    assert b"other(" not in load_shader(source=source).spirv
    with pytest.raises(gpu.CompileError, match="absent"):
        load_shader(source=source, entry="absent")


def test_the_cache_follows_includes_and_defines(tmp_path, monkeypatch):
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path / "cache"))
    runs, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *args, **options: runs.append(args) or run(*args, **options))
    path = save(tmp_path / "a.comp", SIZED.format('#include "size.glsl"'))
    options = {"include_dirs": [tmp_path / "lib"], "defines": {"N": 2}}
    save(tmp_path / "lib/size.glsl", "#define SIZE N")
    assert (width(path, **options), width(path, **options), len(runs)) == (2, 2, 1)
    assert width(path, **options | {"defines": {"N": 3}}) == 3
    save(tmp_path / "lib/size.glsl", "#define SIZE 4")
    assert width(path, **options) == 4
    save(tmp_path / "size.glsl", "#define SIZE 5")
    assert (width(path, **options), len(runs)) == (5, 4)


def test_spirv_needs_no_compiler_and_glsl_names_one(tmp_path, monkeypatch):
    path = save(tmp_path / "a.SPV", load_shader(source=PLAIN).spirv)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert width(path) == 8
    with pytest.raises(gpu.UnavailableError, match="glslang-tools"):
        load_shader(source=PLAIN)


def test_mistaken_calls(tmp_path):
    spirv = load_shader(source=PLAIN).spirv
    for arguments, message in [
        ({}, "exactly one"),
        ({"path": "a.comp", "source": PLAIN}, "exactly one"),
        ({"path": PLAIN}, "source="),
        ({"path": spirv}, "source="),
        ({"path": tmp_path / "absent.comp"}, "absent.comp"),
        ({"path": save(tmp_path / "a.frag", PLAIN)}, "fragment shader, but a compute"),
        ({"source": 3}, "not int"),
        ({"source": PLAIN, "stage": "mesh"}, "stage is one of"),
        ({"source": PLAIN, "entry": "a(); b"}, "name of a function"),
        ({"source": PLAIN, "include_dirs": [3]}, "list of folders"),
        ({"source": spirv, "defines": {"A": 1}}, "constants="),
        ({"source": spirv, "entry": "other"}, r"it has 'main' \(compute\)"),
        ({"source": spirv, "stage": "vertex"}, "no vertex entry point"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            load_shader(**arguments)


def test_warnings_are_passed_on_with_the_users_file_also_from_the_cache(tmp_path, compiler):
    path = save(tmp_path / "a.comp", SIZED.format("#define SIZE 8\n#extension GL_VKCUDA_absent : warn"))
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"a\.comp:3: .*GL_VKCUDA_absent"):
            assert width(path) == 8


def test_errors_name_the_stage():
    with pytest.raises(gpu.CompileError, match="fragment shader '<source>' did not compile"):
        load_shader(source="#version 450\noops", stage="fragment")
    with pytest.raises(gpu.ArgumentError, match="from vertex= or from vertex_source="):
        load_shader(stage="vertex")
