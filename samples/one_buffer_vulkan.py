"""The same kernel and shader with `gpu.vk` alone: one command buffer, and no CUDA context."""

import numpy as np

import gpu

from .common import CODE, announce, can_validate, needs, parser


def main() -> None:
    options = parser(__doc__).parse_args()
    start = np.arange(1024, dtype="f4")

    with gpu.vk.Device(validate=can_validate()) as device:
        routes = [route for route in device.cuda_routes if options.route in ("auto", route)]
        if not routes:
            needs(f"an NVIDIA GPU and the nv or nvx route; {device.info.name} has {device.cuda_routes or 'neither'}")
        announce(device.info.name, routes[0])

        with (
            device.buffer(1024, "f4") as x,
            device.cuda_module(CODE / "scale.cu", route=routes[0]) as module,
            module.function("scale") as scale,
            device.shader(CODE / "shade.comp") as shade,
        ):
            x.write(start)
            with device.record() as commands:
                commands.launch(scale, 4, 256, x, 2.0, 1024)
                commands.barrier()  # at this level, barriers are yours to place
                commands.dispatch(shade, 4, x, push=(1024,))
            commands.submit().wait()
            commands.close()
            result = x.numpy()

    np.testing.assert_array_equal(result, start * 2 - 100)
    print("Checked: the result agrees with NumPy.")


if __name__ == "__main__":
    main()
