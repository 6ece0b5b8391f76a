"""Networks in a renderer's own command buffer."""

import numpy as np
import pytest

import gpu
from tests.networks.conftest import torch  # noqa: F401
from tests.networks.test_saved import X, assert_right, buffers, path  # noqa: F401


@pytest.mark.routes("nvx")
@pytest.mark.parametrize("cuda", [True, False])
def test_a_saved_network_between_the_renderers_commands(owner, device, path, cuda):  # noqa: F811
    with gpu.Bridge(device, cuda=cuda) as bridge:
        net, (x, skip, y, plain) = bridge.network(path), buffers(bridge)
        for value, scale in ((1.0, 2), (3.0, -1)):
            net.update({"matrix": (matrix := np.full((4, 3), scale, "f4"))})
            with owner.frame(bridge, x, skip, y, plain) as (handoff, commands):
                owner.fill(commands, x, int(np.float32(value).view("u4")))
                with handoff.record(commands) as work:
                    work.run(net, x, skip, out=(y, plain))
                seen = owner.snapshot(commands, plain.handle, plain.offset, 6)
            assert_right([y, plain], np.full_like(X, value), matrix=matrix)
            assert seen.view("f4").tolist() == [4 * value * scale] * 6


@pytest.mark.routes("cpu", "nvx")
def test_what_would_leave_the_queue_is_refused_with_the_same_words(owner, auto_bridge, route, torch):  # noqa: F811
    bridge, x = auto_bridge, auto_bridge.zeros(4, "f4")
    net = gpu.torch.compile(bridge, lambda x: x * x[x > 0].sum(), x)
    with bridge.record() as work:
        work.run(net, x, out=x)
    words = work.explain().partition(f"route {net.route} (")[2].partition(")\n")[0]
    assert ("the bridge's route" if route == "cpu" else "values on the host") in words
    with owner.frame(bridge, x) as (handoff, commands), handoff.record(commands) as work:
        with pytest.raises(gpu.UnsupportedError, match="cannot run inside a command buffer") as caught:
            work.run(net, x, out=x)
        with pytest.raises(gpu.UnsupportedError, match="is Python code"):
            work.call(print, x)
    assert words in str(caught.value)


@pytest.mark.routes("nvx")
def test_a_network_that_is_slower_there_runs_all_the_same(owner, auto_bridge, torch):  # noqa: F811
    model = torch.nn.Linear(8192, 8192, device="cuda", dtype=torch.half).eval()
    values = torch.randn(8192, 8192, device="cuda", dtype=torch.half)
    x, y = auto_bridge.array(values), auto_bridge.zeros((8192, 8192), "f2")
    net = gpu.torch.compile(auto_bridge, model, x)
    with owner.frame(auto_bridge, x, y) as (handoff, commands), handoff.record(commands) as work:
        work.run(net, x, out=y)
        assert net.route == "stream" and "route nvx (Linear: linear takes" in work.explain()
    torch.testing.assert_close(gpu.torch.tensor(y), model(values).detach(), rtol=0, atol=0.02)
