"""Fuzz the reader of import descriptions: any input must describe something usable, or raise ArgumentError.

    pip install atheris
    python tools/fuzz_descriptions.py -max_total_time=300 [libFuzzer options]

Add what it finds to tests/interop/test_processes.py.
"""

import contextlib
import json
import random
import sys
import tempfile
from pathlib import Path
from uuid import UUID

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(include=["gpu"]):
    from gpu import ArgumentError
    from gpu.interop.memory._descriptions import Description, dtype_to_json, header
    from gpu.interop.memory._exported import parse_description
    from gpu.vk import DeviceInfo

DEVICE = DeviceInfo("fuzzed", "other", UUID(int=1), "none", UUID(int=2), (1, 3), frozenset())
RECORD = np.dtype([("position", "f4", 3), ("inner", [("id", "u2"), ("on", "?")], 2)], align=True)
MEMORY = {"size": 1 << 20, "memory_type": 0, "dedicated": False}
IMAGE = {"format": "rgba8", "width": 8, "height": 8, "depth": None, "layers": 6, "levels": 2, "cube": True, "usage": 15}
SEEDS = [
    header("buffer", DEVICE) | MEMORY | {"shape": [4, 3], "dtype": "float32", "offset": 0},
    header("buffer", DEVICE) | MEMORY | {"shape": [5], "dtype": dtype_to_json(RECORD), "offset": 16},
    header("image", DEVICE) | MEMORY | IMAGE,
    header("semaphore", DEVICE) | {"timeline": True},
]
AWKWARD = [
    *(None, True, -1, 0, 1, 6, 37, 0.5, float("nan"), 2**31 - 1, 2**31, 2**48, 2**64, [], {}, [0], [0, 2**48, 2**48]),
    *("", "\0", "\udc80", "O", "S4", "V0", "|V3", "2f4", "M8", "g", "bfloat16", "float8_e4m3fn", "depth32f", "rgb8"),
]


def exercise(data: bytes) -> None:
    """Read a description as each kind of import does."""
    with contextlib.suppress(ArgumentError):
        fields = parse_description(data)
        if isinstance(fields, dict):  # `Exported` refuses anything else
            for kind in ("buffer", "image", "semaphore"):
                with contextlib.suppress(ArgumentError):
                    read(Description(fields), kind)


def read(description: Description, kind: str) -> None:
    """Check that what is accepted fits its memory, and that NumPy can hold it."""
    description.check(kind, DEVICE)
    if kind == "semaphore":
        description.flag("timeline", True)
        return
    size = description.number("size", 1)
    description.optional("memory_type")
    description.flag("dedicated")
    if kind == "image":
        spec = description.image()
        assert max(spec.extent(0)) >> (spec.levels - 1) > 0
        return
    shape, dtype, offset = description.array()
    assert not dtype.hasobject
    if dtype.itemsize <= 1 << 20:
        assert offset + np.broadcast_to(np.empty((), dtype), shape).nbytes <= size


def places(value: object) -> list[tuple[dict | list, object]]:
    """Every container in a JSON value, with each of its keys."""
    if not isinstance(value, dict | list):
        return []
    keys = list(value) if isinstance(value, dict) else range(len(value))
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def mutate(data: bytes, max_size: int, entropy: int) -> bytes:
    """Mostly change whole values, since most changes to single bytes only break the JSON."""
    choose = random.Random(entropy)
    with contextlib.suppress(ValueError, RecursionError):
        fields = json.loads(data)
        if (found := places(fields)) and choose.random() < 0.8:
            (container, key), (other, other_key) = choose.choices(found, k=2)
            if choose.random() < 0.1:
                del container[key]
            else:
                value = choose.choice(AWKWARD) if choose.random() < 0.7 else other[other_key]
                container[key] = json.loads(json.dumps(value))
            return json.dumps(fields).encode()[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(SEEDS):
            Path(corpus, str(index)).write_text(json.dumps(seed))
        atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:], corpus], exercise, custom_mutator=mutate)
        atheris.Fuzz()
