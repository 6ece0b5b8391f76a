"""Which barriers a recording gets. test_barriers.py shows on a GPU that they are enough."""

import pytest

import gpu
from gpu.vk.driver._api import vk
from gpu.vk.queues._barriers import Barriers, all_memory
from gpu.work._access import Access

UNPROVEN = ("TRANSFER", "VERTEX", "COLOUR", "DEPTH")


def barriers(work):
    return [line.strip().removeprefix("barrier: ") for line in work.explain(None).splitlines() if "barrier:" in line]


def test_a_barrier_names_the_accesses_on_its_two_sides(bridge, shader):
    x, y = bridge.zeros(64, "i4"), bridge.zeros(64, "i4")
    with bridge.record() as work:
        work.fill(x, 1)
        work.dispatch(shader, 1, x, push=(2,))
        work.dispatch(shader, 1, x, push=(3,))
        work.copy(src=x, dst=y)
    assert barriers(work) == ["transfer to storage", "storage to storage", "storage to transfer"]
    work.submit()
    assert y.numpy().tolist() == [6] * 64


def test_disjoint_ranges_layers_and_levels_need_none(bridge, shader):
    x, image = bridge.zeros(256, "i4"), bridge.image(width=4, height=4, layers=2, levels=2, format="r32i")
    with bridge.record() as work:
        work.fill(x[:64], 1)
        work.dispatch(shader, 1, x[64:128], push=(2,))
        work.copy(src=x[128:192], dst=x[192:])
        for value, part in enumerate([image.level(0).layer(0), image.level(0).layer(1), image.level(1)], 1):
            work.fill(part, value)
        work.fill(x[63:65], 9)
    assert barriers(work) == ["storage + transfer to transfer"]
    work.submit()
    assert x.numpy().tolist() == [1] * 63 + [9, 9] + [2] * 63 + [0] * 128
    assert (image.numpy()[:, 0, 0, 0].tolist(), image.level(1).numpy().max()) == ([1, 2], 3)


def test_the_switch_makes_every_barrier_wide(device, route):
    narrow = vk.ACCESS_SHADER_WRITE_BIT, vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_SHADER_WRITE_BIT
    for width, masks, words in (("narrow", narrow, "transfer to transfer"), ("wide", all_memory(), "all memory")):
        with gpu.Bridge(device, route=route, barriers=width) as bridge:
            x = bridge.zeros(1, "i4")
            with bridge.record() as work:
                work.fill(x, 1)
                work.fill(x, 2)
            assert barriers(work) == [words]
            assert bridge._tracker.queues.barriers.masks(Access.KERNEL, Access.STORAGE) == masks
    with pytest.raises(gpu.ArgumentError, match="wide"):
        gpu.Bridge(device, route=route, barriers="all")


@pytest.mark.routes("nv", "nvx")
def test_launches_get_narrow_barriers_only_where_a_driver_has_run_them(bridge, add, shader, monkeypatch):
    monkeypatch.setattr("gpu.vk.queues._barriers.query_target", lambda uuid: (90, 13000))
    x = bridge.zeros(64, "i4")
    with bridge.record() as work:
        work.launch(add, 1, 64, x, 1, 64)
        work.dispatch(shader, 1, x, push=(1,))
    assert barriers(work) == [{"nv": "all memory", "nvx": "kernel to storage"}[bridge.route]]


@pytest.mark.parametrize("other", ["KERNEL", "STORAGE", "UNIFORM", "SAMPLED", "INDIRECT", *UNPROVEN])
def test_a_barrier_beside_a_kernel_is_wide_unless_a_gpu_has_proven_it(bridge, other):
    masks, access = Barriers(bridge.device._core, False).masks, getattr(Access, other)
    wide = [masks(*pair) == all_memory() for pair in ((Access.KERNEL, access), (access, Access.KERNEL))]
    assert wide == [other in UNPROVEN] * 2
    assert masks(Access.STORAGE, access) != all_memory()


@pytest.mark.parametrize("target", [None, 75, 89, 90, 100, 120])
@pytest.mark.parametrize("width", ["auto", "narrow"])
def test_by_default_only_hopper_gets_narrow_barriers_beside_a_kernel(device, route, monkeypatch, target, width):
    monkeypatch.setattr("gpu.vk.queues._barriers.query_target", lambda uuid: (target, 13000))
    with gpu.Bridge(device, route=route, **({} if width == "auto" else {"barriers": width})) as bridge:
        masks = bridge._tracker.queues.barriers.masks
        for pair in ((Access.KERNEL, Access.KERNEL), (Access.KERNEL, Access.STORAGE), (Access.STORAGE, Access.KERNEL)):
            assert (masks(*pair) != all_memory()) == (target == 90 or width == "narrow")
        assert masks(Access.STORAGE, Access.STORAGE) != all_memory()


def test_explain_can_show_every_step(bridge):
    x = bridge.zeros(100, "i4")
    with bridge.record() as work:
        for index in range(100):
            work.fill(x[index : index + 1], index)
    assert [work.explain(*limit).count("fill") for limit in ((), (3,), (None,))] == [40, 3, 100]
    assert "60 more steps" in work.explain()
