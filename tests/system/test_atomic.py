"""A killed write leaves the old state or the new, and its draft and lock go with the next write beside it."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_infer.errors import UsageError
from edge_infer.system import atomic, cache
from tests.support.kills import killed_at


def write_folder(folder, content):
    with atomic.new_folder(folder, "ab", force=True) as draft:
        for name in "ab":
            atomic.write_file(draft / name, content)


def read_folder(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_kill_at_each_moment_of_a_folder(tmp_path):
    seen = set()
    for moment in itertools.count():
        write_folder(tmp_path / "model", b"old")
        killed = killed_at(moment, lambda: write_folder(tmp_path / "model", b"new"))
        atomic.write_file(tmp_path / "neighbour", b"")
        assert sorted(os.listdir(tmp_path)) == ["model", "neighbour"]  # noqa: PTH208
        seen.add(tuple(sorted(read_folder(tmp_path / "model").items())))
        if not killed:
            break
    assert seen == {(("a", b"old"), ("b", b"old")), (("a", b"new"), ("b", b"new"))}


def test_a_kill_at_each_moment_of_a_cached_file(tmp_path):
    for moment in itertools.count():
        killed = killed_at(moment, lambda: cache.store(tmp_path, "engine", ".plan", b"killed"))
        kept = cache.store(tmp_path, "engine", ".plan", b"next")
        assert list(tmp_path.iterdir()) == [kept]
        if not killed:
            break
    assert moment > 3


def test_writers_of_one_cached_file_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: cache.store(tmp_path, "engine", ".plan", b"same" * 10_000), range(12)))
    assert list(read_folder(tmp_path).values()) == [b"same" * 10_000]


def test_a_living_writers_draft_and_a_strangers_files_are_left(tmp_path):
    (tmp_path / ".download.partial").write_text("another program's")
    with atomic.new_folder(tmp_path / "model", "ab", force=False) as draft:
        (draft / "a").write_bytes(b"first")
        atomic.write_file(tmp_path / "neighbour", b"")
        with pytest.raises(UsageError, match="another run is writing it"):
            write_folder(tmp_path / "model", b"second")
    assert read_folder(tmp_path / "model") == {"a": b"first"}
    assert (tmp_path / ".download.partial").exists()


def test_a_draft_of_the_first_release_is_cleared(tmp_path):
    (tmp_path / ".model.k3_x9qzt" / "new").mkdir(parents=True)
    write_folder(tmp_path / "model", b"")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_a_forked_worker_does_not_keep_its_killed_parents_lock(tmp_path):
    (started, tell_started), (ended, tell_ended) = os.pipe(), os.pipe()

    def train():
        with atomic.claim(tmp_path / "checkpoint"):
            if not os.fork():
                os.close(tell_ended)
                os.write(tell_started, b".")
                os.read(ended, 1)
                os._exit(0)
            os.read(started, 1)
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        assert killed_at(10**6, train)
        write_folder(tmp_path / "checkpoint", b"")
    finally:
        for end in (started, tell_started, ended, tell_ended):
            os.close(end)
