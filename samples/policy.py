"""Cameras feed a policy network, whose actions a physics kernel applies: a whole step of many rovers in one submit.

The network first learns to drive to the gold diamond from pixels, by copying a teacher who knows where that is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, frames_in, open_bridge, open_window, parser, require_packages, save

SIDE, BORDER = 64, 1
"""A view's pixels, and those on each side that are left black to part it from the next in the picture."""
LESSONS, TRIAL = 120, 40
"""Steps of learning, and steps in which goals are counted before and after."""


class Rovers:
    """The rovers' state, and the steps on either side of the network."""

    def __init__(self, bridge: gpu.Bridge, count: int) -> None:
        self.count, self._random = count, np.random.default_rng(0)
        self.state, self.actions = bridge.empty((count, 7), "f4"), bridge.zeros((count, 2), "f4")
        self.scatter()
        self.views = bridge.image(width=SIDE, height=SIDE, layers=count)
        self.pixels = bridge.zeros(self.views.shape, "u1")
        self._depth = bridge.image(width=SIDE, height=SIDE, layers=count, format="depth16")
        self._mesh = bridge.array(arena(), "f4")
        self._cameras = bridge.pipeline(vertex=CODE / "rovers.glsl", fragment=CODE / "rovers.glsl")
        self._drive = bridge.module(CODE / "rovers.cu").function()

    def scatter(self) -> None:
        """Put each rover somewhere near the middle, at rest, with a new goal. Rows are as in rovers.cu."""
        x, y, heading, angle = self._random.uniform(-1, 1, (4, self.count)) * [[1], [1], [np.pi], [np.pi]]
        self.state.write(np.stack([x, y, heading, 0 * x, 2 * np.cos(angle), 2 * np.sin(angle), 0 * x], 1, dtype="f4"))

    def look(self, work: gpu.Recording) -> None:
        targets = {"target": self.views, "depth": self._depth, "viewport": (BORDER, BORDER, *[SIDE - 2 * BORDER] * 2)}
        work.draw(self._cameras, vertices=self._mesh, instances=self.state, clear=0, **targets)
        work.copy(src=self.views, dst=self.pixels)

    def drive(self, work: gpu.Recording) -> None:
        work.launch(self._drive, -(-self.count // 64), 64, self.state, self.actions, self.count)

    def check(self, model: Any, step: Any) -> None:
        """Call `step`. Its actions must be the model's for the pixels, and the rovers must move as those say."""
        import torch

        before = self.state.numpy()
        step()
        actions, after = self.actions.numpy(), self.state.numpy()
        with torch.no_grad():
            np.testing.assert_allclose(actions, model(gpu.torch.tensor(self.pixels)).cpu(), atol=0.02)
        speed = 0.7 * before[:, 3] + 0.075 * actions[:, 1]
        moved = before[:, 0] + 1j * before[:, 1] + speed * np.exp(1j * (before[:, 2] + 0.25 * actions[:, 0]))
        np.testing.assert_allclose(after[:, :2], np.column_stack([moved.real, moved.imag]).clip(-3, 3), atol=1e-4)


def arena() -> NDArray[Any]:
    """Triangles, with a position, a colour and whether it is part of the goal for each corner."""

    def pyramid(at: complex, radius: float, base: float, tip: float, colour: Any, is_goal: int = 0) -> Any:
        for side in range(4):
            first, second = (at + radius * 1j**turn for turn in (side, side + 1))
            shade = np.multiply(colour, (1, 0.8, 0.62, 0.8)[side] * (1 if tip > base else 0.8) if tip != base else 1)
            for point, height in ((first, base), (second, base), (at, tip)):
                yield point.real, point.imag, height, *shade, is_goal

    gold = (1.25, 0.85, 0.15)
    parts = [pyramid(0j, 12, 0, 0, (0.3, 0.5, 0.55)), *(pyramid(0j, 0.45, 0.55, tip, gold, 1) for tip in (0.02, 1.2))]
    parts.append(pyramid(0j, 12, 0, 12, (0.13, 0.16, 0.3)))  # the sky, seen from inside
    for post in range(10):
        colour = (0.85, 0.3, 0.5) if post % 2 else (0.55, 0.65, 0.95)
        parts.append(pyramid(5 * np.exp(0.2j * np.pi * post), 0.7, 0, 1.6 + 0.5 * (post % 3), colour))
    return np.array([corner for part in parts for corner in part])


def new_policy(bridge: gpu.Bridge) -> Any:
    """From RGBA bytes to steering and throttle."""
    import torch
    from torch import nn

    class Policy(nn.Sequential):
        def forward(self, pixels: Any) -> Any:
            return super().forward(pixels.permute(0, 3, 1, 2) / 128 - 0.5)

    torch.manual_seed(0)
    features = nn.Conv2d(4, 16, 4, stride=4), nn.ReLU(), nn.MaxPool2d((SIDE // 4, 1)), nn.Flatten()
    model = Policy(*features, nn.Linear(4 * SIDE, 64), nn.ReLU(), nn.Linear(64, 2))
    return model.to(f"cuda:{bridge.context.device.ordinal}" if bridge.context else "cpu").eval()


def teacher(state: Any) -> Any:
    """Drive at the goal if it is in sight, and otherwise turn left."""
    import torch

    x, y, heading, _, goal_x, goal_y, _ = state.unbind(1)
    bearing = (torch.atan2(goal_y - y, goal_x - x) - heading + np.pi) % (2 * np.pi) - np.pi
    in_sight = bearing.abs() < 0.85
    return torch.stack([torch.where(in_sight, (1.5 * bearing).clamp(-0.9, 0.9), 0.9), 0.9 * in_sight], 1)


def main() -> None:
    options = parser(__doc__, window=True).parse_args()
    require_packages("torch")
    import torch

    torch.set_num_threads(1)  # on the CPU, more would only wait for one another at this size
    with open_bridge(options.route) as bridge:
        rovers, model = Rovers(bridge, 36 if bridge.route == "cpu" else 256), new_policy(bridge)
        net = gpu.torch.compile(bridge, model, rovers.pixels)
        with bridge.record() as step:
            rovers.look(step)
            step.run(net, rovers.pixels, out=rovers.actions)
            rovers.drive(step)
        print(step.explain())

        def goals_each() -> float:
            rovers.scatter()
            for _ in range(TRIAL):
                step.submit()
            return float(rovers.state.numpy()[:, 6].mean())

        untrained, optimizer = goals_each(), torch.optim.Adam(model.parameters(), lr=0.005)
        for _ in range(LESSONS):
            rovers.scatter()
            wanted = teacher(gpu.torch.tensor(rovers.state))
            step.submit()
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(gpu.torch.tensor(rovers.pixels)), wanted).backward()
            optimizer.step()
            net.update(model)
        trained = goals_each()
        rovers.check(model, step.submit)
        save(rovers.views, options.out / "policy.png")

        if options.window:
            with open_window(bridge, title="policy") as window:
                for _ in frames_in(window, options.frames):
                    step.submit()
                    window.show(rovers.views)
    assert trained > max(1, 3 * untrained), (untrained, trained)
    print(f"Checked: a step agrees with PyTorch and NumPy, and mean goals rose from {untrained:.1f} to {trained:.1f}.")


if __name__ == "__main__":
    main()
