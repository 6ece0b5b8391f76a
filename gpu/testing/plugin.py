"""The pytest plugin. Installing the package enables it; a vendored copy takes `-p gpu.testing.plugin`.

pytest loads this in every project, so it only declares things. The work is in `_harness`, imported on first use.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from ._failure import UPDATE_VARIABLE, UPDATES_VARIABLE

if TYPE_CHECKING:
    from ._checked import CheckedBridge
    from ._harness import Harness

_ROUTES = ("auto", "all", "nv", "nvx", "stream", "cpu")
_CHECKS = ("guards", "poison", "leaks", "validation", "sanitizer")
_HARNESS = pytest.StashKey["Harness"]()
_WORKER_LINES = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("vkcuda", "kernels and shaders (vkcuda)")
    group.addoption(
        "--gpu-route",
        choices=_ROUTES,
        default="auto",
        help="where kernels run; 'all' repeats each test on every route here (default: auto, or cpu with no GPU)",
    )
    group.addoption(
        "--gpu-device",
        metavar="DEVICES",
        type=_words,
        default=(),
        help="a CUDA ordinal or a UUID, or several with commas for pytest-xdist's workers to share",
    )
    group.addoption(
        "--gpu-unchecked",
        metavar="CHECKS",
        type=_words,
        default=(),
        help=f"checks to turn off, with commas: {', '.join(_CHECKS)}",
    )
    group.addoption(
        "--gpu-sanitize",
        action="store_true",
        help="run kernels on the cpu route, and fail on races and on stray, misaligned or uninitialised accesses",
    )
    group.addoption("--gpu-update-golden", action="store_true", help="rewrite the golden files that do not match")
    if any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin()):
        _add_require_gpu(parser)  # loaded by a conftest, so too late for the hook below


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        _add_require_gpu(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gpu_needs(*what, features=(), packages=()): skip without 'cuda', one of some routes, 'sm_80' or 'VK_...'",
    )
    config.addinivalue_line("markers", "gpu_sanitize: run a test on the cpu route, under the sanitizer")
    config.addinivalue_line(
        "markers", "gpu_unchecked(*checks): turn 'guards', 'poison', 'leaks' or 'sanitizer' off for a test"
    )
    if unknown := set(config.getoption("--gpu-unchecked")) - set(_CHECKS):
        raise pytest.UsageError(f"--gpu-unchecked takes {', '.join(_CHECKS)}, not {', '.join(sorted(unknown))}")
    if config.getoption("--require-gpu", False) and config.getoption("--gpu-route") == "cpu":
        raise pytest.UsageError("--require-gpu rejects the cpu route, which --gpu-route asks for")
    if config.getoption("--gpu-sanitize") and (
        config.getoption("--require-gpu", False) or config.getoption("--gpu-route") not in ("auto", "all", "cpu")
    ):
        raise pytest.UsageError("--gpu-sanitize needs the cpu route: leave out --require-gpu and --gpu-route")
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    if config.getoption("--gpu-update-golden"):
        patch.setenv(UPDATE_VARIABLE, "1")
    if os.environ.get(UPDATE_VARIABLE) and not hasattr(config, "workerinput"):  # pytest-xdist's workers inherit it
        folder = tempfile.TemporaryDirectory(prefix="vkcuda-golden-")
        config.add_cleanup(folder.cleanup)
        patch.setenv(UPDATES_VARIABLE, folder.name)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config = metafunc.config
    if "_gpu_route" not in metafunc.fixturenames:
        return
    asked = config.getoption("--gpu-route")
    routes = _harness(config).machine.routes() if asked == "all" else []
    is_on_cpu = "cpu" in (asked, *routes) or config.getoption("--gpu-sanitize")
    if metafunc.definition.get_closest_marker("gpu_sanitize") and not is_on_cpu:
        routes.append("cpu")
    if routes:
        metafunc.parametrize("_gpu_route", routes, indirect=True, scope="session")


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(map(_uses_gpu, session.items)):
        _harness(session.config)


def pytest_report_collectionfinish(config: pytest.Config, items: list[pytest.Item]) -> list[str]:
    """The header. Only now is it known whether any test needs a device."""
    asked = config.getoption("--gpu-route") != "auto" or config.getoption("--gpu-device")
    return [_harness(config).describe()] if asked or any(map(_uses_gpu, items)) else []


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Under pytest-xdist only the workers open devices, so each sends its header line when it ends."""
    if line := getattr(node, "workeroutput", {}).get("vkcuda"):
        _worker_lines(node.config).append(f"[{node.gateway.id}] {line}")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    for line in sorted(_worker_lines(config)):
        terminalreporter.write_line(line)


@pytest.fixture(scope="session")
def _gpu_route(request: pytest.FixtureRequest) -> str | None:
    return getattr(request, "param", None)


@pytest.fixture(scope="session")
def shared_bridge(request: pytest.FixtureRequest, _gpu_route: str | None) -> Iterator[CheckedBridge]:
    """The bridge of every test, for wider-scoped fixtures to make the modules and buffers that tests share."""
    with _harness(request.config).sharing(_gpu_route, request) as bridge:
        yield bridge


@pytest.fixture
def bridge(request: pytest.FixtureRequest, shared_bridge: CheckedBridge) -> Iterator[CheckedBridge]:
    """A `gpu.Bridge` with checked buffers. What the test makes on it is closed afterwards, and must then be gone."""
    __tracebackhide__ = True
    with _harness(request.config).lending(request.node):
        yield shared_bridge


def _worker_lines(config: pytest.Config) -> list[str]:
    return config.stash.setdefault(_WORKER_LINES, [])


def _harness(config: pytest.Config) -> Harness:
    if _HARNESS not in config.stash:
        from ._harness import Harness

        config.stash[_HARNESS] = harness = Harness(config)
        config.pluginmanager.register(harness, "vkcuda-harness")
    return config.stash[_HARNESS]


def _uses_gpu(item: pytest.Item) -> bool:
    return "_gpu_route" in getattr(item, "fixturenames", ()) or item.get_closest_marker("gpu_needs") is not None


def _add_require_gpu(parser: pytest.Parser) -> None:
    """Many projects define this option themselves, and a second definition would stop pytest. Theirs then serves."""
    if parser.parse_known_and_unknown_args(["--require-gpu"])[1]:
        parser.getgroup("vkcuda").addoption(
            "--require-gpu", action="store_true", help="fail, in place of taking the cpu route, if there is no GPU"
        )


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())
