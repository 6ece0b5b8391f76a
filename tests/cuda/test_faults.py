import gc
import itertools
import os
from types import SimpleNamespace

import numpy as np
import pytest

import gpu
import gpu.cuda
from gpu import _libcuda, _lifetime
from gpu.cuda import Context
from gpu.cuda._context import parent_of
from gpu.cuda._shareable import ShareableMemory
from tests.support import leaks

from .helpers import KERNELS, PTX, Interface, kinds, run_child
from .test_external import RGBA8

on_standin = pytest.mark.needs("standin")

POINT = {"linear": False, "address": "clamp", "normalized_read": True, "srgb": False, "levels": (1, 1)}


def imported(given):
    return given.context.import_memory(given.memory_fd, 4096)


CREATIONS = {
    "primary context": lambda given: Context(1),
    "created context": lambda given: Context.create(1),
    "adopted context": lambda given: Context.from_handle(given.context.handle),
    "all devices": lambda given: gpu.cuda.open_all([given.ptx]),
    "stream": lambda given: given.context.stream(),
    "borrowed stream": lambda given: given.context.borrow_stream(0),
    "event": lambda given: given.context.event(),
    "zeros": lambda given: given.context.zeros(4, "f4"),
    "array": lambda given: given.context.array([1.0]),
    "pinned": lambda given: given.context.pinned(4, "f4"),
    "pin": lambda given: given.context.pin(np.zeros(4)),
    "borrow": lambda given: given.context.borrow(Interface(given.memory, stream=2)),
    "export": lambda given: given.memory.__dlpack__(stream=2),
    "module": lambda given: given.context.load_module(given.ptx),
    "function": lambda given: given.module.function("scale"),
    "symbol": lambda given: given.module.symbol("gains"),
    "launch": lambda given: given.scale.launch(1, 1, Interface(given.memory), given.memory, 1.0, 0, shared_bytes=60000),
    "copy": lambda given: given.context.copy(src=given.memory[:1], dst=Interface(given.memory[1:])),
    "mapping": lambda given: imported(given).map(4, "f4"),
    "surface": lambda given: imported(given)._map_image(**RGBA8).surface(1),
    "texture": lambda given: imported(given)._map_image(**RGBA8).texture(**POINT),
    "semaphore": lambda given: given.context.import_semaphore(given.semaphore_fd),
    "shareable": lambda given: os.close(ShareableMemory(parent_of(given.context), 1, None).export()),
}


@pytest.fixture
def given(context, module, scale, control, tmp_path):
    ptx = tmp_path / "idle.ptx"
    ptx.write_text(PTX)
    memory_fd, semaphore_fd = control.memory_descriptor(4096), control.semaphore_descriptor()
    with context.zeros(2, "f4") as memory:
        yield SimpleNamespace(
            context=context,
            module=module,
            scale=scale,
            memory=memory,
            ptx=ptx,
            memory_fd=memory_fd,
            semaphore_fd=semaphore_fd,
        )
    os.close(memory_fd)
    os.close(semaphore_fd)


def census(context, control):
    context.synchronize()
    _lifetime.trim()
    handles = control.live()
    handles["event"] = handles.get("event", 0) - len(context._native._events)  # the pool may have grown
    return handles, len(leaks.descriptors()), kinds(), control.stack_depth()


@on_standin
@pytest.mark.parametrize("code", [2, 999], ids=["out of memory", "unknown"])
@pytest.mark.parametrize("name", CREATIONS)
def test_each_driver_call_fails_in_turn_and_nothing_is_left(given, control, name, code):
    CREATIONS[name](given)
    leaks.settle()
    before = census(given.context, control)
    errors = 0
    for nth in itertools.count(1):
        with control.fail(code=code, nth=nth) as failure:
            try:
                CREATIONS[name](given)
            except gpu.DriverError as error:
                assert error.call.removesuffix("_v2") == failure.fired and error.call in str(error)
                assert isinstance(error, gpu.OutOfMemoryError if code == 2 else gpu.CudaError)
                errors += 1
        assert census(given.context, control) == before, failure.fired
        if not failure.fired:
            break
    assert errors


@on_standin
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("zeros", "cuMemAlloc"),
        ("pinned", "cuMemHostAlloc"),
        ("pin", "cuMemHostRegister"),
        ("shareable", "cuMemCreate"),
        ("mapping", "cuImportExternalMemory"),
        ("module", "cuModuleLoadDataEx"),
    ],
)
def test_out_of_memory_trims_retries_once_and_gives_sizes(given, control, name, call):
    given.context.empty(16, "u1", label="waiting").close()
    with control.fail(call, 2):
        CREATIONS[name](given)
    assert "waiting" not in [live.label for live in gpu.live_objects()]
    with (
        control.fail(call, 2, times=2),
        pytest.raises(gpu.OutOfMemoryError, match=r"allocate \S+ bytes with \S+ bytes"),
    ):
        CREATIONS[name](given)


@on_standin
@pytest.mark.filterwarnings("error")
def test_a_sticky_error_says_to_restart_and_closing_still_works(control):
    context = Context()
    memory, stream, module = context.zeros(4, "f4"), context.stream(), context.load_module(source=PTX)
    with control.sticky(700):
        for use in (memory.numpy, stream.synchronize, context.synchronize, lambda: context.empty(1, "u1")):
            with pytest.raises(gpu.ContextLostError, match=r"ILLEGAL_ADDRESS.*must restart") as caught:
                use()
            assert caught.value.code == 700
        for thing in (context, memory, stream, module):
            thing.close()
        assert not kinds()


@pytest.mark.needs("driver")
def test_a_collection_between_building_a_struct_and_the_call_changes_nothing(context, monkeypatch):
    driver = _libcuda.bindings()

    class Collecting:
        def __getattr__(self, name):
            if name in ("cuMemCreate", "cuMemSetAccess", "cuModuleLoadDataEx"):
                gc.collect()
            return getattr(driver, name)

    monkeypatch.setattr(_libcuda, "bindings", Collecting)
    shared, out = ShareableMemory(parent_of(context), 8, None), context.zeros(1, "f4")
    function = context.load_module(KERNELS).function("use_symbols")
    gc.collect()
    function.launch(1, 1, shared.pointer, stream=0)
    with context.bound():
        context._native.copy(out.pointer, shared.pointer, 4, 0)
    assert out.numpy(stream=0) == 3


@pytest.mark.needs("driver")
def test_surviving_somebody_elses_reset():
    run_child("""
        import warnings
        from gpu._libcuda import call
        from gpu.cuda._context import parent_of
        from gpu.cuda._shareable import ShareableMemory
        from tests.support import standin
        warnings.simplefilter("error", ResourceWarning)

        def furnish(context):
            module = context.load_module(source=PTX)
            return [
                context.array([1] * 64, "i4"), context.pinned(1, "i4"), context.stream(), context.event(),
                module.function("nothing"), module, ShareableMemory(parent_of(context), 1, None),
                context.pin(np.zeros(9999)), context,
            ]

        assert not gpu.cuda.primary_context_is_active(0)
        old = furnish(gpu.cuda.Context())
        memory, word, stream, event, function, *_, context = old
        closed_early = furnish(gpu.cuda.Context())
        context.copy(src=memory[0], dst=word, stream=stream)
        uses = [
            memory.numpy, memory.__dlpack__, lambda: word.host, lambda: word.wait_until(9), stream.synchronize,
            event.wait, lambda: function.launch(1, 1), context.synchronize, context.stream, context.bound().__enter__,
        ]
        call("cuDevicePrimaryCtxReset", 0)
        assert not gpu.cuda.primary_context_is_active(0)
        with pytest.raises(gpu.ContextLostError):
            context._native.check_alive()
        for thing in closed_early:
            thing.close()
        assert not gpu.cuda.primary_context_is_active(0)

        with gpu.cuda.Context() as new:
            assert new.id != context.id
            newer, newer_word = new.array([2] * 64, "i4"), new.pinned(1, "i4")
            if standin.active():
                assert newer.pointer == memory.pointer
            with new.bound():
                for use in uses:
                    with pytest.raises(gpu.ContextLostError, match="reset"):
                        use()
            with pytest.raises(gpu.ContextLostError):
                new.copy(src=memory, dst=newer)
            for thing in old:
                thing.close()
            new.copy(src=newer[0], dst=newer_word)
            assert (newer.numpy() == 2).all() and newer_word.numpy() == 2
            newer.close()
            newer_word.close()
        assert not gpu.live_objects() and not gpu.cuda.primary_context_is_active(0)
        if standin.active():
            assert not standin.Control().live() and not standin.Control().violations()
    """)
