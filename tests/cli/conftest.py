import json
from typing import NamedTuple

import pytest

from gpu._cli import main
from tests.support import layer, leaks


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def vkcuda(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. Text is split at spaces, and a list is taken as it is."""
    monkeypatch.chdir(tmp_path)

    def run(*parts):
        words = [word for part in parts for word in (part.split() if isinstance(part, str) else part)]
        return Result(main(words), *capfd.readouterr())

    return run


@pytest.fixture
def on_route(vkcuda, route):
    """As `vkcuda`, on each of this machine's routes, with validation and a check for leaks."""
    with layer.Control().advertise(nv=route == "nv"), leaks.checked():
        yield lambda *parts: vkcuda(*parts, f"--route {route} --validate")
