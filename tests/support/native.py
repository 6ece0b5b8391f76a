"""Builds the tests' native libraries on demand, and keeps them outside the repository."""

import contextlib
import ctypes
import fcntl
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMMON = HERE / "native_common"


def build(library, folder, *, flags=(), files=None):
    """Compile `folder` and the common sources into `library`, and return the folder that holds it.

    `files` maps more names in that folder to their text. The result is reused while its inputs are unchanged, and
    processes that ask at the same time wait for one build.
    """
    files = files or {}
    sources = sorted(path for place in (folder, COMMON) for path in place.iterdir() if path.is_file())
    cpp = [path for path in sources if path.suffix == ".cpp"]
    command = ["cc", "-shared", "-fPIC", "-pthread", "-Wall", "-fvisibility=hidden", "-D_GNU_SOURCE", *flags]
    command += [f"-Wl,-soname,{library}", "-Wl,-z,nodelete", "-Wl,-z,defs", "-Wl,-Bsymbolic"]
    key = repr((command, files, [(path.name, path.read_bytes()) for path in sources]))

    root = Path(tempfile.gettempdir(), f"vkcuda-test-native-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.stat().st_uid != os.getuid():
        raise RuntimeError(f"{root} belongs to another user; remove it or set TMPDIR")
    result = root / f"{folder.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    with open(root / f"{folder.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if result.exists():
            return result
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            staged = Path(scratch, "staged")
            staged.mkdir()
            inputs = [path for path in sources if path.suffix == ".c"]
            if cpp:  # as one unit, because reading the standard headers is most of the work
                unit = Path(scratch, "unit.cpp")
                unit.write_text("".join(f'#include "{path.name}"\n' for path in cpp))
                inputs += [unit, "-lstdc++"]
            command += [f"-I{folder}", f"-I{COMMON}", *inputs, "-o", staged / library]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"building {library} failed:\n{done.stderr}")
            for name, text in files.items():
                (staged / name).parent.mkdir(exist_ok=True)
                (staged / name).write_text(text)
            staged.rename(result)
    return result


def prepend(entry, paths):
    """Put `entry` first, and once only, in a search path that may be None."""
    others = [path for path in (paths or "").split(os.pathsep) if path and path != str(entry)]
    return os.pathsep.join([str(entry), *others])


class Journal:
    """What the stand-in driver and the test layer both offer: counts, a log, violations and injected failures."""

    def __init__(self, library):
        self._library = ctypes.CDLL(str(library))
        self._library.journal_report.restype = ctypes.c_void_p
        self._library.journal_release.argtypes = [ctypes.c_void_p]

    def _report(self, part):
        text = self._library.journal_report(part.encode())
        try:
            return json.loads(ctypes.string_at(text).decode("latin-1"))
        finally:
            self._library.journal_release(text)

    def live(self):
        """How many objects of each kind exist. Kinds with none are left out."""
        return self._report("live")

    def calls(self):
        """How often each function has been called since `clear()`."""
        return self._report("calls")

    def log(self, event=None):
        """The newest logged events since `clear()`, oldest first, as dicts. `event` picks one kind."""
        return [entry for entry in self._report("log") if event in (None, entry["event"])]

    def violations(self):
        """The rules broken since `clear()` or `take_violations()`, each as "function: what was wrong"."""
        return self._report("violations")

    def take_violations(self):
        """Return the violations and forget them."""
        return self._report("take violations")

    @contextlib.contextmanager
    def expect(self, words):
        """Assert that a block breaks exactly one rule, whose report has these words, and forget it."""
        assert not self.violations(), self.violations()
        yield
        found = self.take_violations()
        assert len(found) == 1 and words in found[0], found

    def _fail(self, call, code, nth, times):
        self._library.journal_fail((call or "").encode(), int(code), nth, -1 if times is None else times)
        return _Failure(self._library)

    def clear(self):
        """Forget calls, the log, violations and any injected failure."""
        self._library.journal_clear()


class _Failure:
    """An armed failure. As a context manager, it is disarmed on exit."""

    def __init__(self, library):
        self._library = library

    @property
    def fired(self):
        """The name of the function that was last made to fail, or None."""
        self._library.journal_failed_call.restype = ctypes.c_char_p
        return self._library.journal_failed_call().decode() or None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._library.journal_disarm()
