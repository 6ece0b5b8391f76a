"""Everything in any order, and from several threads, against a NumPy model."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, consumes, rule, run_state_machine_as_test

import gpu
from gpu import _lifetime, _live_objects

from .helpers import ADD, KERNELS

LINE = 64  # elements; whole lines keep slices aligned for shaders


@dataclass
class Pair:
    buffer: object
    model: np.ndarray


def unless_closed(*objects):
    return pytest.raises(gpu.ClosedError) if any(each.closed for each in objects) else contextlib.nullcontext()


class Machine(RuleBasedStateMachine):
    pairs, recordings = Bundle("pairs"), Bundle("recordings")

    def __init__(self, device, route):
        super().__init__()
        self.before = set(_lifetime.records())
        self.bridge = bridge = gpu.Bridge(device, route=route)
        self.add, self.shader = bridge.module(KERNELS).function("add"), bridge.shader(source=ADD)
        self.sum_into = bridge.module(KERNELS).function("sum_into")
        self.outside = bridge.context and bridge.context.load_module(KERNELS)
        self.made, self.kept = [], []

    def remember(self, pair):
        self.made.append(pair)
        return pair

    @rule(
        target=pairs, lines=st.integers(1, 3), memory=st.sampled_from(["vulkan", "cuda", "host"]), alone=st.booleans()
    )
    def make(self, lines, memory, alone):
        model = np.arange(lines * LINE, dtype="i4") + len(self.made)
        return self.remember(
            Pair(self.bridge.array(model, memory=memory, exportable=alone and memory != "host"), model)
        )

    @rule(target=pairs, pair=pairs, line=st.integers(0, 2))
    def slice(self, pair, line):
        if pair.buffer.closed:
            return pair
        start = line * LINE % pair.model.size
        return self.remember(Pair(pair.buffer[start : start + LINE], pair.model[start : start + LINE]))

    @rule(
        target=recordings,
        steps=st.lists(
            st.tuples(st.sampled_from(["kernel", "other", "shader", "fill", "copy"]), pairs, pairs), max_size=4
        ),
    )
    def record(self, steps):
        done = []
        with self.bridge.record() as work:
            for kind, a, b in steps:
                if kind == "copy" and np.shares_memory(a.model[:LINE], b.model[:LINE]):
                    continue
                with unless_closed(a.buffer, *[b.buffer] * (kind == "copy")):
                    self.step(work, kind, a, b)
                    done.append((kind, a.model, b.model))
        return work, done

    def step(self, work, kind, a, b):
        size = a.model.size
        if kind in ("kernel", "other"):
            route = self.bridge.routes[-1] if kind == "other" else None
            work.launch(self.add, size // LINE, LINE, a.buffer, gpu.param("n"), size, route=route)
        elif kind == "shader":
            work.dispatch(self.shader, size // LINE, a.buffer, push=(7,))
        elif kind == "fill":
            work.fill(a.buffer, -1)
        else:
            work.copy(src=b.buffer[:LINE], dst=a.buffer[:LINE])

    @rule(recording=recordings, n=st.integers(1, 99), wait=st.booleans())
    def submit(self, recording, n, wait):
        work, done = recording
        with unless_closed(work):
            submission = work.submit(**({"n": n} if {"kernel", "other"} & {each[0] for each in done} else {}))
            for kind, a, b in done:
                if kind == "copy":
                    a[:LINE] = b[:LINE]
                else:
                    a[:] = -1 if kind == "fill" else a + (7 if kind == "shader" else n)
            if wait:
                submission.wait(10)

    @rule(pair=pairs, threads=st.integers(2, 3), close=st.sampled_from([None, "recording", "buffer"]))
    def race(self, pair, threads, close):
        """Threads submit one recording and read, while this one may close something. Every submit is whole."""
        if pair.buffer.closed:
            return
        line, amount = pair.buffer[:LINE], self.bridge.zeros(LINE, "i4")
        with self.bridge.record() as work:
            work.fill(amount, gpu.param("n"))
            work.launch(self.sum_into, 1, LINE, amount, line, line, LINE, route=self.bridge.routes[-1])
            work.dispatch(self.shader, 1, line, push=(7,))

        def submit_and_read(n):
            added = 0
            with contextlib.suppress(gpu.ClosedError):
                for _ in range(3):
                    work.submit(n=n)
                    added += n + 7
                    assert len(set(amount.numpy(timeout=10))) == 1
            return added

        with ThreadPoolExecutor(threads) as pool:
            totals = pool.map(submit_and_read, [100**power for power in range(threads)])
            if close:
                (work if close == "recording" else amount).close()
            pair.model[:LINE] += sum(totals)

    @rule(pair=pairs, value=st.integers(0, 9))
    def write(self, pair, value):
        with unless_closed(pair.buffer):
            pair.buffer.write(np.full_like(pair.model, value))
            pair.model[:] = value

    @rule(pair=pairs)
    def read(self, pair):
        with unless_closed(pair.buffer):
            np.testing.assert_array_equal(pair.buffer.numpy(timeout=10), pair.model)

    @rule(pair=pairs)
    def lend(self, pair):
        with unless_closed(pair.buffer), self.bridge.on_cuda(pair.buffer) as loan:
            if self.outside:
                with self.outside.function("add") as add:
                    add.launch(3, LINE, pair.buffer.address("stream"), 3, pair.model.size, stream=loan.stream)
            else:
                np.from_dlpack(pair.buffer)[:] += 3
            pair.model += 3

    @rule(pair=pairs, keep=st.booleans())
    def export_a_tensor(self, pair, keep):
        with unless_closed(pair.buffer):
            self.kept += [pair.buffer.__dlpack__()] * keep

    @rule(pair=pairs)
    def export_a_handle(self, pair):
        if not pair.buffer.closed and pair.buffer._exportable and pair.buffer._base is None:
            self.bridge.export(pair.buffer).close()

    @rule(pair=pairs)
    def close(self, pair):
        pair.buffer.close()

    @rule(pair=consumes(pairs))
    def drop(self, pair):
        self.made = [each for each in self.made if each is not pair]

    @rule(recording=recordings)
    def close_a_recording(self, recording):
        recording[0].close()

    @rule()
    def trim(self):
        self.bridge.trim()

    def teardown(self):
        try:
            for pair in self.made:
                self.read(pair)
        finally:
            self.bridge.close()
            self.kept.clear()
            if self.outside:
                self.outside.close()
        _lifetime.trim()
        assert not _live_objects.describe(set(_lifetime.records()) - self.before)


def test_any_order_of_anything(device, route):
    options = settings(
        max_examples=30,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Machine(device, route), settings=options)
