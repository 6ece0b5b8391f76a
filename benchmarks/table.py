"""What is measured, against what, and the targets."""

from .cases import bridge, cameras, frames, host, peers, python_kernels, routes, scaling, waits
from .contender import Case, Contender
from .report import Row, Target

_WORKER = "benchmarks.worker"
OURS = Contender("ours")
OURS_WITH_TORCH = Contender("ours with torch", (_WORKER, "--torch"), requires=("torch",))
PEER = Contender("peer")
BASELINE = Contender("baseline", (_WORKER, "--baseline"))
PEER_WITH_TORCH = Contender("peer with torch", (_WORKER, "--torch"), requires=("torch",))
OURS_WITH_TRITON = Contender("ours with Triton", requires=("triton",))
PEER_WITH_TRITON = Contender("peer with Triton", requires=("triton",))
OURS_WITH_NUMBA = Contender("ours with Numba", requires=("numba_cuda",), timeout=60)
PEER_WITH_NUMBA = Contender("peer with Numba", requires=("numba_cuda",), timeout=60)
SLANGPY = Contender("SlangPy", (_WORKER, "--torch"), requires=("slangpy", "torch"))
OURS_IN_SLANGPY = Contender("ours in SlangPy", requires=("slangpy",))
CUDA_CORE = Contender("cuda.core", requires=("cuda.core",))
HOST = Contender("ours on two cores", (_WORKER, "--cores", "2"), timeout=90)
HOST_PEER = Contender("peer on two cores", (_WORKER, "--cores", "2"), timeout=90)


def floor(name: str, *families: str) -> list[Case]:
    """A case of the native floor on each queue family. The best one counts."""
    contenders = (Contender(f"floor, {f} queue", ("benchmarks.floor", f)) for f in families or ("graphics", "compute"))
    return [Case(contender, name) for contender in contenders]


def product_row(size: int, kib: int) -> Row:
    """`auto` against the better of the two routes."""
    ours, *named = (
        contender.python(routes.product_round, size, kib << 10, where)
        for contender, where in ((OURS, "auto"), (PEER, "queue"), (Contender("stream"), "stream"))
    )
    title = f"{size}² product with {kib} KiB shared, then a shader"
    return Row(f"auto-{size}-{kib}", "gpu", title, "µs", ours, [Target("better route", named, "at most", 1.1)], 5)


PRODUCTS = [(64, 4), (128, 32), (1024, 0), (1024, 16), (1536, 47), (2048, 4), (2048, 32), (4096, 32)]
SLANGPY_SHADER = [SLANGPY.python(peers.slangpy_round, "shader")]
SLANGPY_COPY = [SLANGPY.python(peers.slangpy_round, "copy")]
CORE_LAUNCH = [CUDA_CORE.python(peers.cuda_core_launch)]

# fmt: off
ROWS = [
    Row("recorded", "gpu", "1,000 kernel + shader rounds in one recording", "µs", OURS.python(bridge.recorded), [
        Target("floor", floor("recorded"), "at most", 1.1),
        Target("SlangPy", SLANGPY_SHADER, "faster", 60),
    ]),
    Row("submitted", "gpu", "the same, one submit() a round", "µs", OURS.python(bridge.submitted), [
        Target("floor", floor("submitted"), "at most", 1.2),
        Target("SlangPy", SLANGPY_SHADER, "faster", 30),
    ], host_bound=True),
    Row("parameter", "gpu", "the same, with a gpu.param that changes", "µs", OURS.python(bridge.with_parameter), [
        Target("floor, recording", floor("rerecorded"), "at most", 1.5),
    ], host_bound=True),
    Row("parameters-apart", "gpu", "host time of two params with 200 steps between", "µs",
        OURS.python(bridge.two_parameters, 200), [
        Target("side by side", [PEER.python(bridge.two_parameters, 0)], "at most", 1.5),
    ], host_bound=True),
    Row("write", "gpu", "a write of 256 bytes, then a submit", "µs", OURS.python(bridge.write_and_submit, 256), [
        Target("the submit alone", [PEER.python(bridge.write_and_submit, 0)], "at most", 2),
    ], host_bound=True),
    Row("write-staged", "gpu", "a write of 64 KiB, then a submit", "µs",
        OURS.python(bridge.write_and_submit, 64 << 10), [
        Target("the submit alone", [PEER.python(bridge.write_and_submit, 0)], "at most", 4),
    ], host_bound=True),
    Row("submit-baseline", "gpu", "one submit() a round, beside another version", "µs", OURS.python(bridge.submitted), [
        Target("baseline", [BASELINE.python(bridge.submitted)], "at most", 1.05),
    ], samples=21),
    Row("submit-host", "scale", "host time of a submit, beside another version", "µs",
        OURS.python(scaling.submit_beside, 0), [
        Target("baseline", [BASELINE.python(scaling.submit_beside, 0)], "at most", 1.05),
    ], samples=21),
    *(product_row(*each) for each in PRODUCTS),
    Row("torch-shader", "gpu", "torch op in on_cuda, then a shader", "µs",
        OURS_WITH_TORCH.python(bridge.torch_round, "shader"), [
        Target("floor", floor("stream_then_shader")),
        Target("SlangPy", SLANGPY_SHADER, "faster"),
    ]),
    Row("torch-compute", "gpu", "the same, on Device(graphics=False)", "µs",
        OURS_WITH_TORCH.python(bridge.torch_round, "shader", "without"), [
        Target("floor", floor("stream_then_shader"), "at most", 1.03),
    ]),
    Row("torch-copy", "gpu", "torch op in on_cuda, then a Vulkan copy", "µs",
        OURS_WITH_TORCH.python(bridge.torch_round, "copy"), [
        Target("floor", floor("stream_then_copy", "transfer")),
        Target("SlangPy", SLANGPY_COPY, "faster", 12),
    ], host_bound=True),
    Row("bandwidth-queue", "gpu", "1 GiB copy kernel, in the queue", "GB/s", OURS.python(bridge.bandwidth), [
        Target("floor", floor("bandwidth_in_queue"), "at least", 0.98),
    ]),
    Row("bandwidth-stream", "gpu", "1 GiB copy kernel, on the stream", "GB/s",
        OURS.python(bridge.bandwidth, "stream"), [
        Target("floor", floor("bandwidth_on_stream", "compute"), "at least", 0.98),
    ]),
    Row("allocate", "gpu", "empty and close a 4 KiB shared buffer", "µs", OURS.python(bridge.empty_and_close), [
        Target("export and import", floor("share_and_free", "compute"), "faster", 15),
    ]),
    Row("in-slangpy", "gpu", "a kernel and SlangPy's shader, on SlangPy's device", "µs",
        OURS_IN_SLANGPY.python(peers.in_slangpy_round), [
        Target("SlangPy", SLANGPY_SHADER, "faster", 8),
    ], samples=7),
    Row("cameras", "gpu", "256 cameras of 64×64 in layers: colour, depth and ids", "µs",
        OURS.python(cameras.frame, "layers"), [
        Target("atlas", [PEER.python(cameras.frame, "atlas")], "at most", 1.2),
    ], samples=7),
    Row("record", "gpu", "record one launch, whole cost", "µs", OURS.python(bridge.record_launch, "whole"), [
        Target("cuda.core.launch", CORE_LAUNCH),
        Target("baseline", [BASELINE.python(bridge.record_launch, "whole")], "at most", 1.5),
    ]),
    Row("record-call", "gpu", "record one launch, the call alone", "µs", OURS.python(bridge.record_launch, "call"), [
        Target("cuda.core.launch", CORE_LAUNCH),
        Target("baseline", [BASELINE.python(bridge.record_launch, "call")], "at most", 1.5),
    ]),
    Row("spin", "gpu", "launch, then spin on a mapped word", "µs", OURS.python(waits.launch_and_wait, "spin"), [
        Target("cuStreamSynchronize", [PEER.python(waits.launch_and_wait, "synchronize")]),
    ]),
    Row("tensor-image", "gpu", "1920×1080 RGBA8 frame from a tensor to an image", "µs",
        OURS_WITH_TORCH.python(frames.tensor_to_image, "direct"), [
        Target("through pinned memory", [PEER_WITH_TORCH.python(frames.tensor_to_image, "pinned")], "faster", 5),
    ], host_bound=True, samples=7),
    Row("wave-frame", "gpu", "a frame of the wave mesh sample", "µs", OURS.python(frames.wave_frame), [
        Target("stream route", [PEER.python(frames.wave_frame, "stream")], "faster"),
    ], samples=7),
    Row("triton-recorded", "gpu", "Triton sample, 200 rounds in one recording", "µs",
        OURS_WITH_TRITON.python(frames.triton_round, "recorded"), [
        Target("stream route", [PEER_WITH_TRITON.python(frames.triton_round, "recorded", "stream")], "faster", 10),
    ], samples=7),
    Row("triton-submitted", "gpu", "the same, one submit() a round", "µs",
        OURS_WITH_TRITON.python(frames.triton_round, "submitted"), [
        Target("stream route", [PEER_WITH_TRITON.python(frames.triton_round, "submitted", "stream")], "faster", 10),
    ], host_bound=True, samples=7),
    Row("numba-recorded", "gpu", "1,000 Numba kernel + shader rounds in one recording", "µs",
        OURS_WITH_NUMBA.python(python_kernels.numba_recorded), [
        Target("on_cuda", [PEER_WITH_NUMBA.python(python_kernels.numba_on_cuda)], "faster", 30),
    ], samples=7),
    Row("saxpy", "cpu", "16M saxpy on the cpu route", "ms", HOST.python(host.saxpy), [
        Target("loop in C", [HOST_PEER.python(host.saxpy_in_c)], "at most", 2),
    ], samples=7),
    Row("reduction", "cpu", "1M shared-memory reduction on the cpu route", "ms", HOST.python(host.reduction), [
        Target("numpy.sum", [HOST_PEER.python(host.numpy_sum)], "at most", 400),
    ], samples=7),
    Row("saxpy-sanitized", "cpu", "16M saxpy under the sanitizer", "ms", HOST.python(host.saxpy, True), [
        Target("plain cpu route", [HOST_PEER.python(host.saxpy)], "at most", 30),
    ], samples=7),
    Row("reduction-sanitized", "cpu", "1M reduction under the sanitizer", "ms", HOST.python(host.reduction, True), [
        Target("plain cpu route", [HOST_PEER.python(host.reduction)], "at most", 30),
    ], samples=7),
    Row("import", "scale", "import gpu", "ms", HOST.python(scaling.import_time, "gpu"), [
        Target("import numpy", [HOST_PEER.python(scaling.import_time, "numpy")], "at most", 1.5),
    ], samples=7),
    Row("import-bridge", "scale", "from gpu import Bridge, NumPy included", "ms",
        HOST.python(scaling.import_time, "gpu", "Bridge"), [
        Target("import numpy", [HOST_PEER.python(scaling.import_time, "numpy")]),
    ], samples=7),
    Row("buffers-time", "scale", "20,000 live buffers, time", "ms", HOST.python(scaling.buffers, 20_000, "time"), [
        Target("2,000", [HOST_PEER.python(scaling.buffers, 2_000, "time")], "at most", 12),
    ]),
    Row("buffers-memory", "scale", "20,000 live buffers, Python heap", "MiB",
        HOST.python(scaling.buffers, 20_000, "memory"), [
        Target("2,000", [HOST_PEER.python(scaling.buffers, 2_000, "memory")], "at most", 12),
    ], samples=1),
    Row("steps-time", "scale", "10,000 steps recorded, time", "ms", HOST.python(scaling.steps, 10_000, "time"), [
        Target("1,000", [HOST_PEER.python(scaling.steps, 1_000, "time")], "at most", 12),
    ]),
    Row("steps-memory", "scale", "10,000 steps recorded, Python heap", "MiB",
        HOST.python(scaling.steps, 10_000, "memory"), [
        Target("1,000", [HOST_PEER.python(scaling.steps, 1_000, "memory")], "at most", 12),
    ], samples=1),
    Row("scattered", "scale", "30,000 copies to scattered rows recorded", "ms",
        HOST.python(scaling.scattered_copies, 30_000), [
        Target("3,000", [HOST_PEER.python(scaling.scattered_copies, 3_000)], "at most", 12),
    ], samples=5),
    # The aim is no slowdown at all; the bound leaves room for two processes to differ.
    Row("bystanders", "scale", "submit() beside 100,000 unused buffers", "µs",
        HOST.python(scaling.submit_beside, 100_000), [
        Target("beside none", [HOST_PEER.python(scaling.submit_beside, 0)], "at most", 1.2),
    ]),
]
# fmt: on
