import os
import shutil
import subprocess
import time
import warnings

import numpy as np
import PIL.ImageGrab
import pytest

PATIENCE = 60


class Desktop:
    """An X server with a window manager, seen and driven from outside as a user would."""

    def __init__(self, display):
        self.environment = {**os.environ, "DISPLAY": display}
        self.environment.pop("WAYLAND_DISPLAY", None)

    def do(self, *words):
        command = ["xdotool", *map(str, words)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE).stdout

    def find(self, title="vkcuda"):
        return self.until(lambda: self.do("search", "--onlyvisible", "--name", f"^{title}$").strip())

    def pixels(self, title="vkcuda"):
        """What is on the screen where that window is."""
        window = self.find(title)
        size = dict(line.split("=") for line in self.do("getwindowgeometry", "--shell", window).split())
        left, top = int(size["X"]), int(size["Y"])
        box = left, top, left + int(size["WIDTH"]), top + int(size["HEIGHT"])
        return np.asarray(PIL.ImageGrab.grab(box, xdisplay=self.environment["DISPLAY"]))

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return result

    def expect(self, window, expected):
        """Wait for the screen to have exactly these pixels."""
        self.until(lambda: window.open and np.array_equal(self.pixels(window.label), expected))


OPENBOX = """<openbox_config xmlns="http://openbox.org/3.4/rc">
<theme><keepBorder>no</keepBorder><animateIconify>no</animateIconify></theme>
<keyboard><keybind key="A-F4"><action name="Close"/></keybind></keyboard>
<applications><application class="*"><decor>no</decor></application></applications>
</openbox_config>"""


@pytest.fixture(scope="module")
def _display(tmp_path_factory):
    glfw = pytest.importorskip("glfw")
    pytest.importorskip("rendercanvas")
    if missing := [program for program in ("Xvfb", "xdotool", "openbox") if not shutil.which(program)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    (settings := tmp_path_factory.mktemp("desktop") / "rc.xml").write_text(OPENBOX)
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            desktop = Desktop(f":{server.stdout.readline().strip()}")
            command = ["openbox", "--config-file", settings, "--startup", "echo ready"]
            options = {"env": desktop.environment, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, **options) as manager:
                try:
                    assert b"ready\n" in iter(manager.stdout.readline, b"")
                    yield desktop
                finally:
                    with warnings.catch_warnings(action="ignore"):
                        glfw.terminate()  # Xlib ends a process whose server goes away
                    manager.terminate()
        finally:
            server.terminate()


@pytest.fixture
def desktop(_display, monkeypatch):
    monkeypatch.setenv("DISPLAY", _display.environment["DISPLAY"])
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    _display.do("mousemove", 1279, 799)
    return _display
