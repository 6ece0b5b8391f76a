"""Seeded random programs, in which every kind of step follows every other, against NumPy.

Buffers are small, so that a stale cache shows. On a GPU, two controls break the barriers on purpose, which proves that
these programs can see it. The barriers are narrow on every GPU here, so a pass is the evidence for trusting them on it.
"""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu
from gpu.vk.queues._barriers import Barriers
from gpu.work._hazards import Batch
from tests.conftest import has_gpu
from tests.support import standin

from .random_steps import KINDS, SIDE, TEXELS, Choice, Code, Pair

ALIGNMENT = 64
"""In words: what any descriptor's offset may need."""


class WrongResultError(AssertionError):
    pass


class Program(contextlib.ExitStack):
    """A few buffers, images and recordings, and random calls on them."""

    def __init__(self, code, seed, kinds):
        super().__init__()
        self.code, self.bridge, self.seed = code, code.bridge, seed
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        # With few kinds, each pair of them comes often.
        self.kinds = self.random.sample(kinds, self.random.choice([2, 3, 4, len(kinds)]))
        self.size = self.random.choice([1024, 1024, 2048, 4096, 1 << 17 if has_gpu() else 8192])

    def run(self):
        self.buffers = [self.new_buffer() for _ in range(self.random.randint(2, 4))]
        self.images = [self.new_image() for _ in range(2)]
        self.recordings = [self.record() for _ in range(self.random.randint(1, 4))]
        calls = {self.submit: 10, self.write: 4, self.read: 2, self.copy: 1, self.record_anew: 1, self.reuse_memory: 1}
        for call in self.random.choices(list(calls), list(calls.values()), k=30):
            call()
        for pair in self.buffers + self.images:
            self.check(pair)

    def words(self, count):
        return self.generator.integers(0, 1 << 32, count, dtype="u4")

    def new_buffer(self):
        model, memory = self.words(self.size), self.random.choice(["vulkan", "vulkan", "vulkan", "host", "cuda"])
        return Pair(self.enter_context(self.bridge.array(model, memory=memory)), model)

    def new_image(self):
        image = self.enter_context(self.bridge.image(width=SIDE, height=SIDE, format="r32ui"))
        image.write((model := self.words(TEXELS)).reshape(image.shape))
        return Pair(image, model)

    def part(self, words=None):
        words = words or self.random.choice([64, 256, self.size // 2, self.size, self.random.randint(1, self.size)])
        start = self.random.choice([0, self.random.randrange(0, self.size - words + 1, ALIGNMENT)])
        return self.random.choice(self.buffers)[start : start + words]

    def two_parts(self, words=None):
        first = self.part(words)
        while np.shares_memory((second := self.part(len(first.model))).model, first.model):
            pass
        return first, second

    def check(self, pair):
        if wrong := np.count_nonzero(pair.real.numpy(timeout=60).ravel() != pair.model):
            raise WrongResultError(f"seed {self.seed}, with {self.kinds}: {wrong} words of {pair.real} differ")

    def record(self):
        """A recording, and its steps' models, each with its `k`: a number, or the name of a param."""
        models = []
        with self.bridge.record() as work:
            for name in self.random.choices(self.kinds, k=self.random.choice([1, 1, 2, 3, 8, 40])):
                function, words = KINDS[name]
                takes_param = name == "fill" or not name.startswith(("copy", "fill"))
                k = self.random.choice("abc") if takes_param and self.random.random() < 0.3 else int(self.words(1)[0])
                given, image = gpu.param(k) if isinstance(k, str) else k, self.random.choice(self.images)
                slow = self.random.choice([0, 0, 300, 3000] if has_gpu() else [0, 3])
                models.append((function(Choice(self.code, work, *self.two_parts(words), image, given, slow)), k))
        self.callback(work.close)
        return work, models

    def submit(self):
        (work, models), with_writes = self.random.choice(self.recordings), self.random.random() < 0.3
        for _ in range(self.random.choice([1, 1, 2, 5])):
            if with_writes:
                self.write_to(self.part(self.random.choice([1, 64, None])))
            values = {k: self.random.getrandbits(32) for _, k in models if isinstance(k, str)}
            work.submit(**values)
            for model, k in models:
                model(values.get(k, k))

    def write(self):
        for _ in range(self.random.choice([1, 1, 3, 70])):
            part = self.part(min(self.size, self.random.choice([1, 2, 64, 1023, 1024, 1025, self.size])))
            self.write_to(part.bytes()[1:] if self.random.random() < 0.15 else part)

    def write_to(self, pair):
        pair.model[:] = data = self.words(len(pair.model)).astype(pair.model.dtype)
        pair.real.write(data)
        data[:] = 0

    def read(self):
        self.check(self.part())

    def copy(self):
        target, source = self.two_parts()
        target.real.write(source.real)
        target.model[:] = source.model

    def record_anew(self):
        self.recordings.pop(0)[0].close()
        self.recordings.append(self.record())

    def reuse_memory(self):
        """A buffer is closed with work in flight, and another of its size made at once."""
        with self.bridge.empty(1024, "u4") as spent:
            spent.write(self.part(1024).real)
            spent.write(self.words(1024))
        with self.bridge.zeros(1024, "u4") as zeros:
            self.check(Pair(zeros, np.zeros(1024, "u4")))


def run(code, seeds, without=()):
    without = {*without, *["on_stream"] * ("stream" not in code.bridge.routes)}
    if standin.active():  # whose kernels cannot reach images
        without |= {"surface_write", "surface_read", "texture"}
    for seed in seeds:
        with Program(code, seed, [name for name in KINDS if name not in without]) as program:
            program.run()


@pytest.mark.parametrize("threads", [1, 3])
def test_random_programs_agree_with_numpy(device, route, threads):
    seeds = range(100 * threads, 100 * threads + (24 if has_gpu() else 6))
    if threads > 1 and standin.active():
        device = None  # one without validation, which loses track of the stand-in's semaphores when threads poll them
    with gpu.Bridge(device, route=route, barriers="narrow") as bridge, ThreadPoolExecutor(threads) as pool:
        code = Code(bridge)
        for running in [pool.submit(run, code, seeds[first::threads]) for first in range(threads)]:
            running.result()


def no_barriers_between_steps(monkeypatch):
    add = Batch.add
    monkeypatch.setattr(Batch, "add", lambda batch, step: add(batch, step) and False)


def empty_access_masks(monkeypatch):
    monkeypatch.setattr(Barriers, "masks", lambda *_: (0, 0))


@pytest.mark.needs("cuda")
@pytest.mark.routes("nvx")
@pytest.mark.parametrize("sabotage", [no_barriers_between_steps, empty_access_masks])
def test_they_go_wrong_without_the_barriers(route, sabotage, monkeypatch):
    """It leaves out the steps that take an address or a count from memory, since a stale one could crash the GPU."""
    sabotage(monkeypatch)
    with gpu.Bridge(route=route) as bridge, pytest.raises(WrongResultError):
        run(Code(bridge), range(200), without=("stored_addresses", "indirect", "draw", "uniform_value"))
