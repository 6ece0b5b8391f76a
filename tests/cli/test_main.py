import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpu


def child(*words, **settings):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(gpu.__file__).parents[1]), *sys.path])}
    return subprocess.run([sys.executable, *words], env=environment, text=True, timeout=120, **settings)


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("", "doctor"),
        ("--help", "exit status"),
        ("--version", gpu.__version__),
        ("demo -h", "vkcuda-demo.png"),
        ("doctor -h", "--timeout"),
        ("run -h", "zeros:480x640:f4"),
    ],
)
def test_help(vkcuda, words, shown):
    result = vkcuda(words)
    assert result.status == 0 and shown in result.out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("docter", "invalid choice"),
        ("run", "required"),
        ("demo --frames 0", "from 1 up"),
        ("demo --device first", "an ordinal or a UUID"),
        ("demo -o picture.jpg", "must end in .png"),
        ("demo -o nowhere/picture.png", "no folder 'nowhere'"),
        ("doctor --timeout nan", "number of seconds"),
        ("doctor --root nowhere", "takes a folder"),
    ],
)
def test_a_mistake_is_reported_as_text_and_as_json(vkcuda, words, complaint):
    result = vkcuda(words)
    assert (result.status, result.out) == (2, "") and complaint in result.err
    report = vkcuda("--json", words).json
    assert not report["ok"] and report["error"]["type"] == "ArgumentError" and complaint in report["error"]["message"]


def test_interruption_is_quiet(vkcuda, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr("gpu._cli._demo.make_scene", interrupt)
    assert vkcuda("demo") == (130, "", "")


def test_the_module_passes_the_status_on():
    done = child("-m", "gpu", "run", capture_output=True)
    assert done.returncode == 2 and done.stderr.startswith("vkcuda: ") and "Traceback" not in done.stderr


def test_a_closed_pipe_is_not_an_error():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = child("-m", "gpu", "run", "--json", stdout=pipe, stderr=subprocess.PIPE)
    assert done.returncode == 2 and "BrokenPipe" not in done.stderr


def test_the_doctor_loads_no_driver_itself():
    script = (
        "import os; os.environ['CXX'] = 'absent'; from gpu._cli import main; main(['doctor', '--timeout', '0.01']);"
        "maps = open('/proc/self/maps').read(); assert 'libvulkan' not in maps and 'libcuda' not in maps"
    )
    done = child("-c", script, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert "hung for 0.01 s" in done.stdout
