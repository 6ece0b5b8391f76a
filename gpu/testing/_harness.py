"""What happens around each test that uses the GPU. The plugin registers this once there is such a test."""

from __future__ import annotations

import gc
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pytest

from .._errors import ArgumentError, Error, UnavailableError, ValidationError
from .._lifetime import CLOSE_TIMEOUT, check_open, record_of
from .._live_objects import describe
from ..interop._bridge import bridge_pool
from ._checked import CheckedBridge
from ._failure import CheckError
from ._leaks import Ledger
from ._machine import Machine
from ._needs import check_names, unmet

_PER_TEST = ("guards", "poison", "leaks", "sanitizer")
_MAX_LEAKS_SHOWN = 12
_BROKEN_TIMEOUT = 1.0


class Harness:
    """Lends one bridge to test after test, and replaces it when a test has broken it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._unchecked = set(config.getoption("--gpu-unchecked"))
        self._sanitize_all: bool = config.getoption("--gpu-sanitize")
        route = config.getoption("--gpu-route")
        self.machine = Machine(
            "cpu" if self._sanitize_all and route == "auto" else route,
            config.getoption("--gpu-device"),
            int(getattr(config, "workerinput", {}).get("workerid", "").removeprefix("gw") or 0),
            require_gpu=bool(config.getoption("--require-gpu", False)),
            validate="validation" not in self._unchecked,
        )
        self._bridge: CheckedBridge | None = None
        self._shared_fixture: Any = None
        self._ledger: Ledger | None = None
        self._broken = False
        self._passing = True

    def describe(self) -> str:
        """The report's header."""
        line, newline, rest = self.machine.describe().partition("\n")
        return line + "; sanitizer on" * (self._sanitize_all and "sanitizer" not in self._unchecked) + newline + rest

    @contextmanager
    def sharing(self, route: str | None, request: pytest.FixtureRequest) -> Iterator[CheckedBridge]:
        """The life of the `shared_bridge` fixture."""
        with _plain_failures(UnavailableError):
            self._bridge = bridge = self.machine.bridge(route)
        self._shared_fixture = request
        self._apply(self._unchecked)
        try:
            yield bridge
        finally:
            broken, self._bridge, self._shared_fixture, self._broken = self._broken, None, None, False
            if broken:
                with suppress(Error):  # the test that broke it has failed already
                    bridge.close(_BROKEN_TIMEOUT)
                self.machine.close(_BROKEN_TIMEOUT)
            else:
                with _plain_failures(Error):
                    bridge.close()

    @contextmanager
    def lending(self, item: pytest.Item) -> Iterator[None]:
        """The life of the `bridge` fixture."""
        assert self._bridge is not None
        asked = {check for mark in item.iter_markers("gpu_unchecked") for check in mark.args or _PER_TEST}
        if not asked <= set(_PER_TEST):
            pytest.fail(f"gpu_unchecked takes {', '.join(_PER_TEST)}, not {asked - set(_PER_TEST)}", pytrace=False)
        unchecked = self._unchecked | asked
        self._apply(unchecked, sanitize=item.get_closest_marker("gpu_sanitize") is not None)
        self._ledger = ledger = Ledger()
        try:
            yield
        finally:
            self._ledger = None
            self._apply(self._unchecked)
            ledger.close_group(record_of(self._bridge))
        problems = self._examine()
        # A failure's traceback holds the test's variables, tensors among them.
        if self._passing and not self._broken and "leaks" not in unchecked:
            problems += self._find_leaks(ledger, item)
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Skip before any fixture runs, since a shared one may load just what this route cannot."""
        self._passing = True
        route = item.callspec.params.get("_gpu_route") if hasattr(item, "callspec") else None
        marks = list(item.iter_markers("gpu_needs"))
        with _plain_failures(ArgumentError, UnavailableError):
            for mark in marks:
                check_names(mark)
            lack = next((each for mark in marks for each in unmet(mark, self.machine, route)), None)
        if lack:
            raise pytest.skip.Exception(f"needs {lack}", _use_item_location=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        """A test can start a wider-scoped fixture by `getfixturevalue`. What that makes is not the test's."""
        __tracebackhide__ = True
        if self._ledger is None or fixturedef.scope == "function":
            return (yield)
        with self._ledger.exempting():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        """Check straight after the body, so that a stray write is a failure of the test, not an error in teardown."""
        __tracebackhide__ = True
        if "_gpu_route" not in getattr(item, "fixturenames", ()):
            return (yield)
        try:
            result = yield
        except (Exception, pytest.fail.Exception) as error:
            for problem in self._examine():
                error.add_note(problem)
            raise
        if problems := self._examine():
            raise CheckError("\n".join(problems))
        return result

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        self._passing &= call.excinfo is None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        """End a broken bridge's fixture, and with it those that use it. pytest makes them anew for the next test."""
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if not self._passing:
                self._examine()  # a shared fixture may have broken it in set-up, before `bridge` could notice
            if self._broken:
                self._shared_fixture._fixturedef.finish(self._shared_fixture)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["vkcuda"] = self.describe()
        try:
            return (yield)
        finally:
            self.machine.close(CLOSE_TIMEOUT)

    def _apply(self, unchecked: set[str], *, sanitize: bool = False) -> None:
        assert self._bridge is not None
        self._bridge.guards, self._bridge.poison = "guards" not in unchecked, "poison" not in unchecked
        wanted = (sanitize or self._sanitize_all) and "sanitizer" not in unchecked
        self._bridge.sanitize = wanted and self._bridge.route == "cpu"

    def _examine(self) -> list[str]:
        """Wait for the test's work, and say what is wrong. Notes whether the bridge is fit for another test."""
        bridge, problems = self._bridge, []
        if bridge is None or self._broken:
            return []
        for step in (_wait_and_probe, _check_guards):
            try:
                step(bridge)
            except (CheckError, ValidationError) as error:
                problems.append(str(error))
            except Error as error:
                self._broken = True
                return [*problems, f"the test left the bridge unusable, so the next gets a new one: {error}"]
        return problems

    def _find_leaks(self, ledger: Ledger, item: pytest.Item) -> list[str]:
        if not ledger.leaks():
            return []
        # pytest keeps the values of fixtures that have ended, and collecting is too slow to do for every test.
        values = getattr(item, "funcargs", {})
        for name, definition in item._request._fixture_defs.items():  # type: ignore[attr-defined]
            if definition.cached_result is None and name in values:
                values[name] = None
        gc.collect()
        problems = self._examine()  # which lets go of the buffers that only their guard bands still hold
        leaks = [
            str(replace(leak, held_by=tuple(each for each in leak.held_by if not each.startswith("guard bands"))))
            for leak in describe(ledger.leaks())
        ]
        if leaks:
            shown = "".join(f"\n  {leak}" for leak in leaks[:_MAX_LEAKS_SHOWN])
            problems.append(f"the test left handles alive ({len(leaks)}):{shown}")
        return problems


def _wait_and_probe(bridge: CheckedBridge) -> None:
    check_open(bridge.device)
    bridge.synchronize(CLOSE_TIMEOUT)
    if bridge.context:
        bridge.context.synchronize(CLOSE_TIMEOUT)
    for lane in bridge_pool(bridge).tracker.queues.lanes.values():
        lane.timeline.poll()  # a loss that no call has met yet shows only when the driver is asked
    bridge_pool(bridge).tracker.check()


def _check_guards(bridge: CheckedBridge) -> None:
    bridge.check(CLOSE_TIMEOUT)
    bridge_pool(bridge).tracker.core.raise_messages()


@contextmanager
def _plain_failures(*kinds: type[Error]) -> Iterator[None]:
    """Report these errors by their message alone, since the harness's own frames would tell the user nothing."""
    try:
        yield
    except kinds as error:
        raise pytest.fail.Exception(f"vkcuda: {error}", pytrace=False) from None
