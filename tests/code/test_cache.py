import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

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
