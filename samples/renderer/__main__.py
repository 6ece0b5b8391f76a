"""A renderer with its own device and frame loop adopts this library, through a resize and a skipped frame.

galaxy.py is the part that uses the library. The rest is plain Vulkan.
"""

from contextlib import ExitStack, closing

import numpy as np

from ..common import announce, open_window, parser, save
from .device import Device, Instance, surface_extensions
from .frames import DRAWING, Renderer
from .galaxy import Galaxy, requirements

SMALL, LARGE = (480, 270), (960, 540)
RESIZED_AT, SKIPPED = 3, 5


def start(stack, route, with_window):
    instance = stack.enter_context(Instance(surface_extensions() if with_window else ()))
    physical = instance.physical_device()
    wanted = requirements(physical)
    extensions = [*wanted.extensions, *["VK_KHR_swapchain"] * with_window]
    device = stack.enter_context(Device(instance, physical, extensions, wanted.features))
    renderer = stack.enter_context(Renderer(device))
    return renderer, stack.enter_context(closing(Galaxy(route, **device.handles)))


def run(renderer, galaxy, window, frames):
    for number in range(frames):
        if window and number == RESIZED_AT:
            window.canvas.set_logical_size(*LARGE)
        if window and not window.open:
            break
        size = window.size if window else SMALL if number < RESIZED_AT else LARGE
        if not all(size):  # minimized
            continue
        target = renderer.target
        if not target or size != (target.width, target.height):
            galaxy.bridge.synchronize()  # the window's copy of the old target may be in flight
            renderer.resize(*size)
            galaxy.resize(renderer.target.handle, layout=DRAWING, **renderer.target.description)
        galaxy.draw(renderer.begin(visible=number != SKIPPED), time=number / 200)
        if window and number != SKIPPED:
            window.show(galaxy.target)
    renderer.device.wait()


def check(pixels, stars):
    """The last frame is what NumPy makes of the last stars."""
    height, width, _ = pixels.shape
    y, x, green = stars[:, 1], stars[:, 0], stars[:, 3]
    light = np.histogram2d(y, x, (height, width), [(-1, 1), (-1, 1)], weights=green)[0]
    wrong = abs(pixels[..., 1] - (light / (light + 1)) ** 0.7) > 0.02
    # Stars on the very edge of a pixel may fall to either side.
    assert light.any() and wrong.sum() < 0.05 * np.count_nonzero(light), wrong.sum()


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--window", action="store_true", help="show the frames in a window too; needs the window extra"
    )
    arguments.add_argument("--frames", type=int, help="how many to draw: by default 8, or until the window is closed")
    options = arguments.parse_args()

    with ExitStack() as stack:
        renderer, galaxy = start(stack, options.route, options.window)
        window = stack.enter_context(open_window(galaxy.bridge, size=SMALL)) if options.window else None
        announce(galaxy.device.info.name, galaxy.bridge.route)
        run(renderer, galaxy, window, options.frames or (1 << 31 if window else 8))
        pixels, stars = renderer.target.pixels(), galaxy.stars.numpy()

    save((255 * pixels).astype("u1"), options.out / "renderer.png")
    messages = renderer.device.instance.messages  # which would name anything left on the device
    assert not messages, "\n".join(dict.fromkeys(messages))
    check(pixels, stars)
    print("Checked: the last frame agrees with NumPy, and no validation message came.")


if __name__ == "__main__":
    main()
