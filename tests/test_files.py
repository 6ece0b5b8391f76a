"""The one writer of files leaves a file either whole or as it was."""

import errno
import os
import stat
import subprocess
import sys

import pytest

import gpu
from gpu._files import replacing


def write(path, content=b"new", **options):
    with replacing(path, **options) as file:
        file.write(content)


def in_child(body, path, **options):
    code = f"import os, sys\nfrom gpu._files import replacing\nwith replacing(sys.argv[1]) as file: {body}"
    return subprocess.run([sys.executable, "-c", code, path], **options)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    return path


@pytest.mark.parametrize(
    ("failure", "seen"),
    [
        (OSError(errno.ENOSPC, "No space left"), gpu.ArgumentError),
        (KeyboardInterrupt(), KeyboardInterrupt),
        (gpu.WaitTimeoutError(), gpu.WaitTimeoutError),
    ],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(old, failure, seen):
    with pytest.raises(seen), replacing(old) as file:
        file.write(b"half")
        raise failure
    assert old.read_bytes() == b"old" and list(old.parent.iterdir()) == [old]


def test_a_killed_process_leaves_the_old_file(old):
    assert in_child("file.write(b'half'); file.flush(); os.kill(os.getpid(), 9)", old).returncode == -9
    assert old.read_bytes() == b"old"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_the_mode_is_kept_and_a_link_is_followed(old, mode):
    old.chmod(mode)
    (link := old.with_name("link")).symlink_to(old)
    write(link)
    assert link.is_symlink() and old.read_bytes() == b"new" and stat.S_IMODE(old.stat().st_mode) == mode


def test_a_new_file_gets_the_usual_mode(old):
    write(new := old.with_name("n" * 255))
    assert new.stat().st_mode == old.stat().st_mode


def test_a_private_file_inherits_nothing(old):
    (link := old.with_name("link")).symlink_to(old)
    write(link, private=True)
    assert old.read_bytes() == b"old" and link.read_bytes() == b"new" and stat.S_IMODE(link.lstat().st_mode) == 0o600


def test_standard_output_is_written_to_wherever_it_goes(old):
    assert in_child("file.write(b'new')", "/dev/stdout", stdout=subprocess.PIPE).stdout == b"new"
    with old.open("a+b") as log:
        in_child("file.write(b'new')", "/dev/stdout", stdout=log)
        log.seek(0)
        assert log.read() == b"oldnew"


def test_a_read_only_file_is_not_replaced(old, monkeypatch):
    old.chmod(0o444)
    if os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(gpu.ArgumentError, match="Permission denied"):
        write(old)
    assert old.read_bytes() == b"old"


def test_what_cannot_be_written_is_named(tmp_path):
    causes = {tmp_path: "folder", f"{tmp_path}/new/": "folder", tmp_path / "no/file": "No such", "/dev/full": "space"}
    for path, cause in (causes | dict.fromkeys([3, "", "a\0b"], "under a path")).items():
        with pytest.raises(gpu.ArgumentError, match=cause):
            write(path)
    assert not list(tmp_path.iterdir())
