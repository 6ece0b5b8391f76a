"""An integer address leads back to the buffer that holds it."""

import gc
import weakref

import pytest

import gpu


@pytest.mark.parametrize("options", [{}, {"memory": "host"}, {"exportable": True}], ids=str)
@pytest.mark.parametrize("nbytes", [100, 256, 5 << 20])
def test_every_address_of_a_buffer_finds_it(bridge, nbytes, options):
    buffers = [bridge.empty(nbytes, "u1", **options) for _ in range(3)]
    for x in buffers:
        for route in ("vulkan", *bridge.routes):
            for offset in (0, 7, nbytes - 1):
                assert bridge._pool.buffer_at(x[offset:].address(route)) == (x, offset)


def test_the_end_of_a_buffer_counts_as_its_own_unless_another_starts_there(bridge):
    x, empty = bridge.empty(512, "u1"), bridge.empty(0, "u1")
    assert bridge._pool.buffer_at(x.address() + 512) == (x, 512)
    assert bridge._pool.buffer_at(empty.address()) == (empty, 0)
    y = bridge.empty(512, "u1")
    assert bridge._pool.buffer_at(x.address() + 512) == (y, 0)


def test_an_imported_buffer_is_found(bridge):
    with bridge.export(bridge.zeros(64, "u1", exportable=True)) as exported:
        x = bridge.import_buffer(exported)
    assert bridge._pool.buffer_at(x.address() + 3) == (x, 3)


def test_other_numbers_find_nothing(bridge):
    x = bridge.empty(64, "u1")
    assert [bridge._pool.buffer_at(number) for number in (0, 64, -1, x.address() + (1 << 60))] == [None] * 4


def test_an_address_with_no_open_buffer_is_refused(bridge):
    closed, dropped, short = (bridge.empty(64, "u1") for _ in range(3))
    addresses, reference = [closed.address(), dropped.address(), short.address() + 65], weakref.ref(dropped)
    closed.close()
    del dropped
    gc.collect()
    assert reference() is None
    for address in addresses:
        with pytest.raises(gpu.ArgumentError, match="no open buffer"):
            bridge._pool.buffer_at(address)


def test_an_address_that_two_buffers_have_is_refused(bridge):
    x, y = (bridge.empty(64, "u1", exportable=True) for _ in range(2))
    bridge._pool.addresses._regions[y._storage].bases.add(x.address("vulkan"))
    with pytest.raises(gpu.ArgumentError, match="could mean"):
        bridge._pool.buffer_at(x.address("vulkan"))
