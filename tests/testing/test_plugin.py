"""The plugin, in child processes. Each costs seconds, so one runs many inner tests."""

import os
import re
import shutil
from importlib.metadata import entry_points
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import gpu
from gpu.testing._machine import choose, shared_gpus
from tests.support import native, standin

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
TWO_TESTS = """
def test_one(bridge): assert bridge.zeros(1, "f4").numpy() == 0
def test_two(bridge): assert bridge.zeros(1, "f4").numpy() == 0
"""


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs pytest with the plugin, installed or not. The result's `tests` maps names to (outcome, text)."""
    monkeypatch.setenv("PYTHONPATH", native.prepend(ROOT, os.environ.get("PYTHONPATH")))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for name in ("PYTEST_XDIST_WORKER", "VKCUDA_UPDATE_GOLDEN"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, plugin=("-p", "gpu.testing.plugin")):
        report = pytester.path / "report.xml"
        result = pytester.runpytest_subprocess(*plugin, f"--junitxml={report}", "--tb=short", *arguments, timeout=240)
        result.tests = {}
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            for outcome in case:
                assert case.get("name") not in result.tests, f"{case.get('name')} is reported twice"
                result.tests[case.get("name")] = (outcome.tag, f"{outcome.get('message')}\n{outcome.text}")
            result.tests.setdefault(case.get("name"), ("passed", ""))
        return result

    return run


@pytest.mark.routes("nvx", "stream", "cpu")
def test_each_check_fails_its_own_test_and_no_other(run, pytester, route):
    shutil.copy(HERE / "kernels.cu", pytester.path)
    shutil.copy(HERE / "inner_suite.py", pytester.path / "test_inner.py")
    result = run(f"--gpu-route={route}", "--gpu-update-golden", "--strict-markers")
    on_cpu, not_cpu = route == "cpu", ("skipped", f"needs the cpu route, and this is {route}")
    no_gpu = ("skipped", "needs an NVIDIA GPU: the run is on the cpu route")
    expected = {
        "overrun": ("failure", r"'five' \(made at .*test_inner.py:\d+\).* past its end: element 5,"),
        "underrun_of_a_shared_buffer": ("failure", "'table'.* before its start: element -2,"),
        "overrun_beside_a_failure": ("failure", "(?s)its own.* past its end: element 6,"),
        "unwritten": ("failure", "'out'.* never written.* element 60, at byte offset 240"),
        "leak": ("error", r"Buffer 'kept'.* made at .*test_inner.py:\d+, held by exported tensor 'kept'$"),
        "leak_beside_the_bridge": ("error", "'stray', made at .*test_inner.py.* held by its owner"),
        "validation": ("failure", "VUID-VkSemaphoreCreateInfo-flags"),
        "closes_the_bridge": ("failure", "left the bridge unusable.* is closed"),
        "loses_the_device": ("failure", "left the bridge unusable.* lost"),
        "a_shared_fixture_loses_the_device": ("error", "DeviceLostError"),
        "resets_the_context": ("failure", "unusable.* reset") if standin.active() else ("skipped", "real GPU"),
        "wild_write": ("failure", "KernelError.* illegal access") if on_cpu else not_cpu,
        "unsupported": ("failure", "UnsupportedError") if on_cpu else not_cpu,
        "needs_cuda": no_gpu if on_cpu else ("passed", ""),
        "needs_a_newer_gpu": no_gpu if on_cpu else ("skipped", "needs sm_199 or newer"),
        "needs_an_extension": ("skipped", "needs VK_FUCHSIA_external_memory"),
        "needs_a_package": ("skipped", "needs the package no.such"),
        "needs_a_feature": ("skipped", "needs the feature externalFormatResolve"),
        "needs_misspelt": ("error", "gpu_needs takes .* not 'cdua'"),
        "needs_a_misspelt_extension": ("error", "'VK_KHR_swapchian': did you mean 'VK_KHR_swapchain'"),
        "needs_a_misspelt_feature": ("error", "'shaderFloat46': did you mean .*'shaderFloat64'"),
        "needs_a_misspelt_gpu": ("error", "gpu_needs takes .* not 'sm_800'"),
    }
    assert list(result.tests) == re.findall(r"^def (test_\w+)", (HERE / "inner_suite.py").read_text(), re.MULTILINE)
    for name, (outcome, text) in result.tests.items():
        wanted, pattern = expected.get(name.removeprefix("test_"), ("passed", ""))
        assert outcome == wanted and re.search(pattern, text), f"{name}: {outcome}: {text}"
    result.stdout.re_match_lines([rf"vkcuda: device \w.*; driver \w.*; route {route}; validation on"])


@pytest.mark.routes("stream", "cpu")
def test_all_routes_with_shared_fixtures_made_once_for_each(run, pytester, route):
    pytester.makepyfile("""
        import pytest

        made = []

        @pytest.fixture(scope="session")
        def table(shared_bridge):
            made.append(shared_bridge.route)
            return shared_bridge.empty(4, "f4")

        @pytest.mark.parametrize("turn", [0, 1])
        def test_it(bridge, table, request, turn):
            assert f"[{bridge.route}-" in request.node.name and made.count(bridge.route) == 1
            table.numpy()
    """)
    result = run("--gpu-route=all", "--gpu-unchecked=poison,validation")
    routes = re.search("; route (.*); validation off", result.stdout.str())[1].split(", ")
    assert {route, "cpu"} <= set(routes)
    assert result.tests == {f"test_it[{each}-{turn}]": ("passed", "") for each in routes for turn in (0, 1)}


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["one process", "two workers"])
def test_a_golden_file_takes_one_result_in_a_run(run, pytester, workers):
    pytester.makepyfile("""
        import pytest
        from gpu.testing import assert_close

        @pytest.mark.parametrize("value", [1, 2])
        def test_differ(value): assert_close([value], "clash.npy")

        @pytest.mark.parametrize("value", [1, 1.05])
        def test_agree(value): assert_close([value * 1.0], "shared.npy", atol=0.1)
    """)
    for _ in range(2):  # the second run finds the files there, and one test that matches
        result = run("--gpu-update-golden", *workers)
        result.assert_outcomes(passed=3, failed=1)
        kept = np.load("clash.npy").item()
        assert f"::test_differ[{kept}], and this one differs" in result.tests[f"test_differ[{3 - kept}]"][1]


def test_without_a_gpu_the_header_says_why_and_require_gpu_fails(run, pytester, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pytester.makepyfile(TWO_TESTS + "def test_plain(): pass")
    result = run()
    result.assert_outcomes(passed=3)
    result.stdout.re_match_lines(["vkcuda: device .*; route cpu;", "vkcuda: no GPU, because .+"])
    pytester.makeconftest('pytest_plugins = ["gpu.testing.plugin"]')
    result = run("--require-gpu", plugin=())
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.re_match_lines(["vkcuda: no usable device: .+"])


@pytest.mark.parametrize(
    "options", [["--require-gpu", "--gpu-route=cpu"], ["--gpu-unchecked=gaurds"], ["--gpu-sanitize", "--gpu-route=nvx"]]
)
def test_options_that_make_no_sense(run, options):
    result = run(*options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR and options[0].partition("=")[0] in result.stderr.str()


def test_it_costs_nothing_where_it_is_not_used(run, pytester):
    pytester.makeconftest("""
        import pytest

        def pytest_addoption(parser):
            parser.addoption("--require-gpu", action="store_true")

        @pytest.fixture
        def bridge():
            return "the project's own"
    """)
    pytester.makepyfile("""
        import sys

        def test_it(bridge):
            assert bridge == "the project's own"
            loaded = {name for name in sys.modules if name.split(".")[0] in ("gpu", "numpy", "cuda", "vulkan", "PIL")}
            assert loaded == {"gpu", "gpu._errors", "gpu.testing", "gpu.testing._failure", "gpu.testing.plugin"}
    """)
    result = run("--require-gpu")
    result.assert_outcomes(passed=1)
    result.stdout.no_re_match_line("vkcuda:")


@pytest.mark.skipif(not entry_points(group="pytest11", name="vkcuda"), reason="the package is not installed")
def test_installing_the_package_enables_it(run, pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    pytester.makepyfile("def test_it(request): assert request.getfixturevalue('bridge').route == 'cpu'")
    run("--gpu-route", "cpu", plugin=()).assert_outcomes(passed=1)


@pytest.mark.needs("standin", "xdist")
def test_workers_take_turns_among_the_devices(run, pytester):
    pytester.makepyfile(TWO_TESTS)
    result = run("-p", "xdist.plugin", "-n", "2", "--gpu-device", f"0,{standin.device_uuid(2)}")
    result.stdout.re_match_lines(
        [r"\[gw0\] vkcuda: device .*\(CUDA device 0\)", r"\[gw1\] vkcuda: no usable device: CUDA sees device 2 "]
    )
    result.assert_outcomes(passed=1, errors=1)


@pytest.mark.needs("standin")
def test_only_gpus_that_both_sides_see_are_shared_out():
    assert len(gpu.cuda.devices()) == 3 and shared_gpus() == ["0"]
    assert [choose(["0", "2", "GPU-ab"], worker) for worker in range(4)] == [0, 2, "GPU-ab", 0]


RACY = """
import pytest

@pytest.fixture(scope="module")
def race(shared_bridge):
    function = shared_bridge.module(source="__global__ void race(int* x) { *x = threadIdx.x; }").function()

    def run():
        with shared_bridge.record() as work:
            work.launch(function, 1, 2, shared_bridge.zeros(1, "i4"))
        work.submit()

    return run

@pytest.mark.gpu_sanitize
def test_marked(bridge, race): race()

def test_plain(bridge, race): race()

@pytest.mark.gpu_unchecked("sanitizer")
def test_exempt(bridge, race): race()
"""


@pytest.mark.routes("stream", "cpu")
@pytest.mark.parametrize("options", [[], ["--gpu-sanitize"]], ids=["marker", "option"])
def test_the_sanitizer_takes_the_cpu_route(run, pytester, route, options):
    pytester.makepyfile(RACY)
    result = run(*options)
    failed = {name: text for name, (outcome, text) in result.tests.items() if outcome != "passed"}
    assert len(result.tests) == 3 and [*failed] == (["test_marked", "test_plain"] if options else ["test_marked[cpu]"])
    assert all("<source>:1: a race on Buffer" in text for text in failed.values())
    assert bool(re.search("route cpu; .*sanitizer on", result.stdout.str())) == bool(options)
