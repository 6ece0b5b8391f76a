"""Fuzz the reader of saved networks.

    pip install atheris
    python tools/fuzz_networks.py CORPUS_FOLDER -max_total_time=300

Any exception that is not a `gpu.Error` is a finding, and so is a network that is let through with a range outside its
memory. Keep each as a test in tests/networks/test_file.py. An input's first byte says which part of a file it is; all
but a whole file are given a checksum that fits, to reach the checks behind it.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import safetensors.numpy

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["gpu"]):
    import gpu
    from gpu.networks import _file, _weights

from tests.networks.handmade import SAVED, lookup

CODE, WEIGHTS = lookup(), {"table": np.ones(3, "f4")}
DESCRIPTION = safetensors.numpy.load(_file.encode([CODE], WEIGHTS))["vkcuda/network"].tobytes()
VALUES = [None, True, -1, 0, 1, 7, 8, 1 << 31, 1 << 40, 1 << 64, 0.5, "", "00", "bool", "\ud800", [], [0], [[]], {}]
VALUES += ["count", ["*", "count", -1], ["//", 1, 0], ["%", "count"]]


def whole(data: bytes) -> bytes:
    return data


def description(data: bytes) -> bytes:
    return _file.seal(data, CODE.program.code, WEIGHTS)


def cubin(data: bytes) -> bytes:
    return _file.seal(DESCRIPTION, (CODE.program.code[0]._replace(cubin=data), *CODE.program.code[1:]), WEIGHTS)


def fields(data: bytes) -> bytes:
    """Changes to the description's values, which changes to its text seldom make."""
    choose, root = atheris.FuzzedDataProvider(data), json.loads(DESCRIPTION)
    for _ in range(choose.ConsumeIntInRange(1, 4)):
        part, key = None, None
        value = root
        while isinstance(value, dict | list) and value and (part is None or choose.ConsumeIntInRange(0, 7)):
            part, key = value, choose.PickValueInList(list(value if isinstance(value, dict) else range(len(value))))
            value = part[key]
        other = choose.PickValueInList(VALUES) if choose.ConsumeBool() else choose.ConsumeIntInRange(0, 4096)
        part[key] = json.loads(json.dumps(other))
    return description(json.dumps(root).encode())


PARTS = (whole, description, cubin, fields)


def run_one(data: bytes) -> None:
    with suppress(gpu.Error):
        builds, weights = _file.decode(PARTS[data[0] % len(PARTS)](data[1:]) if data else b"", "the input")
        for code in builds:
            sizes = code.sizes.settle(code.sizes.example)
            memories = code.memory_sizes(sizes)
            for step in code.program.given(range(len(memories)), sizes, lambda launch: launch):
                for at, (memory, start, size), *_ in step.relocations:
                    assert 0 <= start < start + size <= memories[memory] and at + 8 <= len(step.data)
            assert sum(len(part) for _, part in _weights.pack(code, _weights.gather(code, weights))) == memories[0]
        assert _file.decode(_file.encode(builds, weights), "the copy")[0] == builds


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate((SAVED.read_bytes(), DESCRIPTION, CODE.program.code[0].cubin, bytes(range(40)))):
        (folder / f"seed-{number}").write_bytes(bytes([number]) + seed)
    atheris.Setup([sys.argv[0], "-timeout=5", f"-artifact_prefix={folder}/", *sys.argv[1:]], run_one)
    atheris.Fuzz()
