import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpu
from gpu.code._cache import cache_dir, cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def get(payload, key=("key",)):
    return cached("test", key, lambda: (payload, {}))


def test_entries_are_found_by_their_whole_key():
    assert [get(b"1", ("ab", "c")), get(b"2", ("a", "bc")), get(b"3", ("ab", b"c"))] == [b"1", b"2", b"1"]


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_the_folder_is_private():
    assert stat.S_IMODE(cache_dir().stat().st_mode) == 0o700


def test_any_damage_rebuilds_the_entry(folder):
    get(b"old")
    (entry,) = folder.iterdir()
    good = entry.read_bytes()
    flipped = (good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good)))
    for damaged in (*flipped, *(good[:length] for length in range(len(good))), good + b"x"):
        entry.write_bytes(damaged)
        assert (get(b"new"), get(b"unused")) == (b"new", b"new")


def test_an_entry_under_another_name_is_not_used(folder):
    get(b"1", ("a",)), get(b"2", ("b",))
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert {get(b"new", ("a",)), get(b"new", ("b",))} in ({b"1", b"new"}, {b"2", b"new"})


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file in the way")
    assert (get(b"1"), get(b"2")) == (b"1", b"2")


def test_racing_writers_leave_one_whole_entry(folder):
    payloads = [bytes([index]) * 200_000 for index in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(get, payloads)) <= set(payloads)
    assert len(list(folder.iterdir())) == 1 and get(b"") in payloads


@pytest.mark.skipif(os.name != "posix", reason="file modes")
@pytest.mark.parametrize("change", ["group", "others", "owner"])
@pytest.mark.parametrize("what", ["folder", "entry"])
def test_what_another_user_can_write_is_not_loaded(folder, what, change):
    get(b"theirs", ("a",)), get(b"theirs", ("b",))
    for path in [folder] if what == "folder" else folder.iterdir():
        if change != "owner":
            path.chmod(path.stat().st_mode | (stat.S_IWGRP if change == "group" else stat.S_IWOTH))
        elif os.geteuid() == 0:
            os.chown(path, 65534, 65534)
        else:
            pytest.skip("only root can give a file away")
    with pytest.warns(RuntimeWarning, match="another user can write") as warned:
        assert (get(b"ours", ("a",)), get(b"ours", ("b",))) == (b"ours", b"ours")
    assert len(warned) == 1 and (cache_dir() is None) == (what == "folder")


@pytest.mark.parametrize("named", [None, "~/cache"])
def test_with_no_home_no_folder_appears(tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    for variable in ("VKCUDA_CACHE_DIR", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(variable, raising=False)
    if named:
        monkeypatch.setenv("VKCUDA_CACHE_DIR", named)
    monkeypatch.setattr(os.path, "expanduser", os.fspath)  # as for a user with no $HOME and no entry in /etc/passwd
    assert (get(b"1"), get(b"2"), cache_dir(), os.listdir()) == (b"1", b"2", None, [])


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("VKCUDA_CACHE_MIB", "1")
    big = bytes(300_000)
    for age, key in enumerate("abc"):
        known = set(folder.glob("*"))
        get(big, (key,))
        os.utime((set(folder.glob("*")) - known).pop(), (age, age))
    (folder / "notes.txt").write_bytes(big)
    os.utime(folder / "notes.txt", (0, 0))
    get(b"", ("a",)), get(big, ("d",))
    assert [get(b"", (key,)) == big for key in "abcd"] == [True, False, True, True] and (folder / "notes.txt").exists()
    monkeypatch.setenv("VKCUDA_CACHE_MIB", "1 GB")
    with pytest.raises(gpu.ArgumentError, match="VKCUDA_CACHE_MIB"):
        get(b"")
