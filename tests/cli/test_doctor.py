"""Each test takes one piece away from a simulated NVIDIA machine. The doctor's children inherit it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import layer, native, standin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="simulates a Linux machine")

ICD = "usr/share/vulkan/icd.d/nvidia_icd.json"
LAVAPIPE = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)


class Machine:
    """The stand-in driver, with a root folder and a folder of libraries that come before the system's."""

    def __init__(self, folder, monkeypatch, vkcuda):
        self.root, self.libraries = folder / "root", folder / "lib"
        self.set, self.unset, self._vkcuda = monkeypatch.setenv, monkeypatch.delenv, vkcuda
        self.libraries.mkdir()
        for name, value in standin.environment(2).items():
            self.set(name, value)
        for name in list(os.environ):
            if name.startswith(("NVIDIA_", "KUBERNETES_", "CUDA_VISIBLE", "VK_ICD", "VK_DRIVER")):
                self.unset(name)
        self.set("LD_LIBRARY_PATH", native.prepend(self.libraries, os.environ["LD_LIBRARY_PATH"]))
        self.set("CXX", "absent")  # spares most tests the cpu route's round trip
        self.write(ICD, manifest("libGLX_simulated.so.0"))
        self.build("libGLX_simulated.so.0")
        self.build("libEGL.so.1")

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self.root / name

    def build(self, library, on_load="", *flags):
        source = f"#include <signal.h>\n__attribute__((constructor)) void run() {{ {on_load}; }}"
        command = ["cc", "-shared", "-fPIC", "-o", self.libraries / library, "-xc", "-", *flags]
        subprocess.run(command, input=source, text=True, check=True)

    def hide(self, library):
        (self.libraries / library).write_text("The dynamic linker stops at this file.")

    def unpair(self):
        """Vulkan shows lavapipe as itself, so it no longer has the GPU."""
        self.unset("VKCUDA_TEST_LAYER_UUID")

    def prepare_children(self, code):
        """Run `code` as each child starts. It replaces the stand-in's hook, without which kernels do nothing."""
        (self.libraries / "sitecustomize.py").write_text(code)
        self.set("PYTHONPATH", native.prepend(self.libraries, os.environ["PYTHONPATH"]))

    def doctor(self, words=""):
        result = self._vkcuda("doctor --json", ["--root", str(self.root)], words)
        assert result.json["ok"] == (result.status == 0)
        return result.status, result.json, {check["name"]: check for check in result.json["checks"]}

    def assert_first_problem(self, name, detail, fix, words=""):
        status, report, _ = self.doctor(words)
        first = report["first_problem"]
        assert status == 3 and first["name"] == name and detail in first["detail"] and fix in first["fix"], first


def manifest(library):
    return json.dumps({"file_format_version": "1.0.0", "ICD": {"library_path": library, "api_version": "1.3.0"}})


@pytest.fixture
def machine(tmp_path, monkeypatch, vkcuda):
    if LAVAPIPE is None:
        pytest.skip("needs lavapipe")
    return Machine(tmp_path, monkeypatch, vkcuda)


@pytest.fixture
def stopping_is_hanging(monkeypatch):
    """A child's time runs out the moment that it stops itself, so that no test depends on the clock."""
    real_wait = subprocess.Popen.wait

    def wait(process, timeout=None):
        if (timeout or 0) > 1000:
            change = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
            if change.si_code == os.CLD_STOPPED:
                stopped.append(process)
                raise subprocess.TimeoutExpired(process.args, timeout)
        return real_wait(process, timeout)

    stopped = []
    monkeypatch.setattr(subprocess.Popen, "wait", wait)
    yield "--timeout 5000"
    assert all(process.returncode == -signal.SIGKILL for process in stopped)


@pytest.mark.needs("cuda")
def test_a_real_gpu_is_healthy(vkcuda):
    result = vkcuda("doctor --json")
    assert result.status == 0 and result.json["first_problem"] is None, result.out
    assert "stream" in result.json["routes"]
    [launch] = [check for check in result.json["checks"] if check["name"] == "launch extension"]
    assert launch["detail"].startswith("enabled: VK_NV") == bool({"nv", "nvx"} & set(result.json["routes"]))


def test_a_whole_machine_is_healthy(machine, vkcuda):
    machine.unset("CXX")
    result = vkcuda("doctor", ["--root", str(machine.root)])
    assert result.status == 0 and "Working routes: stream, cpu." in result.out, result.out
    assert not any(word in result.out for word in ("MISSING", "FAILED", "First problem"))


def test_a_round_trip_outranks_guesses_and_optional_pieces(machine, monkeypatch):
    machine.unset("CXX")
    machine.write(".dockerenv")
    machine.write("proc/sys/kernel/osrelease", "5.15-microsoft-standard-WSL2")
    machine.write("proc/driver/nvidia/capabilities/gpu1/mig/gi1/access")
    (machine.root / ICD).unlink()
    for tool in ("g++", "as", "ld"):  # the stand-in runs kernels with these
        (machine.libraries / tool).symlink_to(shutil.which(tool))
    machine.set("PATH", str(machine.libraries))
    machine.set("CUDA_HOME", str(machine.root))
    machine.set("CUDA_PATH", str(machine.root))
    monkeypatch.setattr("gpu.code.cuda.compilers._nvcc.in_wheels", lambda pattern: [])
    status, report, checks = machine.doctor()
    assert status == 0 and report["first_problem"] is None, report
    for name in ("WSL", "MIG", "container", "NVIDIA ICD file", "GLSL compiler", "nvcc"):
        assert checks[name]["status"] == "note"
    assert "vkcuda[nvcc]" in checks["nvcc"]["fix"]
    assert "glslang" in checks["GLSL compiler"]["fix"] and "a kernel and a copy" in checks["route stream"]["detail"]


def test_the_cpu_route_counts_only_when_allowed(machine):
    machine.hide("libcuda.so.1")
    status, _, checks = machine.doctor("--allow-cpu")
    assert status == 3 and "g++" in checks["C++ compiler"]["fix"] and "C++ compiler" in checks["route cpu"]["detail"]
    machine.unset("CXX")
    assert machine.doctor()[0] == 3
    status, report, _ = machine.doctor("--allow-cpu")
    assert status == 0 and report["routes"] == ["cpu"]


def test_no_loader(machine):
    machine.hide("libvulkan.so.1")
    machine.assert_first_problem("Vulkan loader", "libvulkan.so.1", "libvulkan1")


@pytest.mark.parametrize(
    ("file", "text", "fix"),
    [
        ("etc/hostname", "", "install the NVIDIA driver, version"),
        (".dockerenv", "", "--gpus all"),
        ("proc/sys/kernel/osrelease", "4.4.0-Microsoft", "on Windows"),
        ("proc/driver/nvidia/version", "", "reinstall"),
    ],
)
def test_no_cuda_driver(machine, file, text, fix):
    machine.hide("libcuda.so.1")
    machine.write(file, text)
    machine.assert_first_problem("CUDA driver", "libcuda", fix)


def test_hidden_devices(machine):
    machine.set("CUDA_VISIBLE_DEVICES", "")
    machine.assert_first_problem("CUDA driver", "", "unset CUDA_VISIBLE_DEVICES")


def test_an_old_driver(machine):
    machine.set("VKCUDA_STANDIN_VERSION", "11080")
    machine.assert_first_problem("CUDA driver", "11080", "update")


def test_wsl(machine):
    machine.unpair()
    machine.write("proc/sys/kernel/osrelease", "5.15-microsoft-standard-WSL2")
    machine.assert_first_problem("WSL", "no NVIDIA Vulkan driver", "native Linux")


def test_mig(machine):
    machine.unpair()
    machine.set("NVIDIA_VISIBLE_DEVICES", f"MIG-{standin.device_uuid(0)}")
    machine.assert_first_problem("MIG", "MIG instance", "whole GPU")


def test_a_container_without_graphics(machine):
    machine.unpair()
    machine.set("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
    (machine.libraries / "libGLX_simulated.so.0").unlink()
    machine.assert_first_problem("container", "is compute,utility", "compute,utility,graphics")


@pytest.mark.parametrize(("text", "detail"), [(None, "no nvidia_icd.json"), ('{"ICD": [', "unreadable")])
def test_no_icd_file(machine, text, detail):
    machine.unpair()
    machine.write(ICD, text) if text else (machine.root / ICD).unlink()
    machine.assert_first_problem("NVIDIA ICD file", detail, "libnvidia-gl")


def test_a_variable_hides_the_icd_file(machine):
    machine.unpair()
    machine.set("VK_ICD_FILENAMES", str(LAVAPIPE))
    machine.assert_first_problem("NVIDIA ICD file", str(LAVAPIPE), "unset VK_ICD_FILENAMES")


@pytest.mark.parametrize(
    ("library", "fix"),
    [("libGLX_simulated.so.0", "libnvidia-gl"), ("libEGL.so.1", "libegl1")],
)
def test_no_icd_library(machine, library, fix):
    machine.unpair()
    machine.hide(library)
    machine.assert_first_problem("ICD libraries", library, fix)


def test_no_library_that_the_icd_needs(machine):
    machine.unpair()
    machine.write(".dockerenv")  # the driver's own files are there, so the container is not to blame
    machine.build("libXabsent.so")
    machine.build("libGLX_simulated.so.0", "", f"-L{machine.libraries}", "-Wl,--no-as-needed", "-lXabsent")
    (machine.libraries / "libXabsent.so").unlink()
    machine.assert_first_problem("ICD libraries", "libXabsent.so", "libxext6")


def test_no_vulkan_device(machine):
    machine.set("VK_ICD_FILENAMES", str(machine.root / ICD))
    machine.assert_first_problem("Vulkan devices", "no Vulkan driver", "mesa-vulkan-drivers")


def test_a_gpu_that_vulkan_does_not_see(machine, vkcuda):
    machine.assert_first_problem("device pairing", str(standin.device_uuid(1)), "--device", "--device 1")
    absent = vkcuda("doctor --device 2")
    assert absent.status == 2 and "no CUDA device 2" in absent.err


@pytest.mark.parametrize(
    ("result", "switch", "detail"),
    [
        ("-3", "1", "retried without, .*: with VK_NVX_binary_import enabled, vkCreateDevice failed with VK_ERROR_INIT"),
        ("1", "0", "left off, .*: VKCUDA_LAUNCH_EXTENSION=0 turns it off"),
    ],
    ids=["refused", "switched off"],
)
def test_a_launch_extension_that_is_left_off(machine, result, switch, detail):
    machine.set(layer.LAUNCH_RESULT, result)
    machine.set("VKCUDA_LAUNCH_EXTENSION", switch)
    machine.unset("CXX")
    status, report, checks = machine.doctor()
    assert (status, report["routes"], checks["route nvx"]["status"]) == (0, ["stream", "cpu"], "skipped"), report
    assert checks["launch extension"]["status"] == "note" and re.match(detail, checks["launch extension"]["detail"])


def test_a_launch_extension_that_crashes(machine):
    machine.set(layer.LAUNCH_RESULT, "1")
    machine.assert_first_problem("launch extension", "crashed with SIGSEGV", "VKCUDA_LAUNCH_EXTENSION=0")


def test_no_nvrtc(machine):
    machine.prepare_children("import sys; sys.modules['cuda.bindings.nvrtc'] = None")
    machine.assert_first_problem("NVRTC", "cannot be loaded", "pip install")


@pytest.mark.parametrize(
    ("change", "detail", "extra"),
    [
        ("found.name, found.major = 'NVRTC 14.1', 14", "14.1 builds code that a CUDA 13.0 driver", "cu13"),
        ("found.targets = [1000]", "does not compile for sm_", "cu13"),
    ],
    ids=["driver", "GPU"],
)
def test_nvrtc_of_a_later_generation(machine, change, detail, extra):
    machine.prepare_children(
        "import sys\n"
        "if 'nvrtc' in sys.argv:\n"
        "    from gpu.code.cuda.compilers import _nvrtc\n"
        f"    found = _nvrtc._usual(); {change}; _nvrtc._installed = lambda: iter([found])\n"
        "elif 'round_trip' in sys.argv:\n"
        "    sys.exit(1)\n"
    )
    machine.assert_first_problem("NVRTC", detail, f"pip install 'vkcuda[{extra}]'")


def test_a_cuda_driver_that_crashes_on_load(machine):
    machine.build("libcuda.so.1", "raise(SIGSEGV)")
    machine.unset("CXX")
    machine.assert_first_problem("CUDA driver", "crashed with SIGSEGV while starting", "reinstall", "--allow-cpu")


def test_a_cuda_driver_that_hangs_on_load(machine, stopping_is_hanging):
    machine.build("libcuda.so.1", "raise(SIGSTOP)")
    machine.assert_first_problem("CUDA driver", "hung for 5000 s while starting", "reinstall", stopping_is_hanging)


def test_the_vulkan_driver_that_crashes_is_named(machine):
    machine.build("libother.so", "raise(SIGABRT)")
    other = machine.write("other.json", manifest("../lib/libother.so"))
    machine.set("VK_ICD_FILENAMES", os.pathsep.join(map(str, [machine.root / ICD, LAVAPIPE, other])))
    machine.assert_first_problem("Vulkan devices", "crashed with SIGABRT", f"the driver of {other}, or")


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        ("None", "1024 of 1024 values came back wrong"),
        ("os.abort()", "crashed with SIGABRT while handing work between CUDA and Vulkan"),
        ("signal.raise_signal(signal.SIGSTOP)", "hung for 5000 s while handing work between CUDA and Vulkan"),
    ],
    ids=["wrong", "crash", "hang"],
)
def test_a_round_trip_that_goes_wrong(machine, stopping_is_hanging, fault, detail):
    machine.prepare_children(
        "import os, signal, sys\n"
        "if 'round_trip' in sys.argv:\n"
        "    import gpu\n"
        f"    gpu.cuda.Function._enqueue = lambda *arguments: {fault}\n"
    )
    machine.assert_first_problem("route stream", detail, "route=", stopping_is_hanging)
