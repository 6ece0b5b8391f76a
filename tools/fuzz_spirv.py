"""Fuzz the SPIR-V reader: any input must load, or raise one of the library's errors.

    pip install atheris
    python tools/fuzz_spirv.py -max_total_time=300 [libFuzzer options]

Add what it finds to tests/code/test_spirv.py.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(include=["gpu"]):
    from tests.code.test_spirv import SEEDS, exercise, seed


def mutate(data: bytes, max_size: int, entropy: int) -> bytes:
    """Mostly change whole words, since most changes to single bytes only break an instruction's length."""
    choose = random.Random(entropy)
    words = np.frombuffer(data[: len(data) // 4 * 4], np.uint32).copy()
    if len(words) < 8 or choose.random() < 0.2:
        return atheris.Mutate(data, max_size)
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(5, len(words))
        if words[at] >> 16:  # probably an instruction's first word: keep its length
            words[at] = words[at] & 0xFFFF0000 | choose.randrange(80)
        else:
            words[at] = choose.choice([choose.randrange(100), choose.randrange(8), 0xFFFFFFFF, 0x7FFFFFFF])
    return words.tobytes()[:max_size]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for stage in SEEDS:
            Path(corpus, stage).write_bytes(seed(stage))
        atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:], corpus], exercise, custom_mutator=mutate)
        atheris.Fuzz()
