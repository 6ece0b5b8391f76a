"""The suite's way to a kernel, through the public API alone."""

from pathlib import Path


def load(bridge, file, **options):
    return bridge.module(Path(__file__).with_name(file), **options)


def run(bridge, function, grid, block, *args, shared_bytes=0):
    with bridge.record() as work:
        work.launch(function, grid, block, *args, shared_bytes=shared_bytes)
    work.submit()


def blocks(count, size):
    return -(-count // size)
