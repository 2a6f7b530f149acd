"""The library inside somebody else's program."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest
from pydicom.examples import get_path

from edge_infer import ViewClassifier, open_video
from edge_infer.errors import UsageError
from edge_infer.views import session as sessions_module
from tests.support.scans import scan, write_video

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_S = 60


@pytest.fixture
def held(model, monkeypatch):
    """Makes the backend signal `entered`, and then wait for `go`."""
    entered, go, infer = threading.Event(), threading.Event(), model.engine.infer
    monkeypatch.setattr(model.engine, "infer", lambda pixels: (entered.set(), go.wait(PATIENCE_S), infer(pixels))[2])
    return entered, go


def test_push_never_waits_for_the_model_and_copies_the_hosts_buffer(model, held):
    results, buffer = SimpleQueue(), scan("two")
    with model.session(results.put, stall_s=PATIENCE_S) as session:
        session.push(buffer)
        assert held[0].wait(PATIENCE_S)
        assert [session.push(buffer) for _ in range(5)] == [1, 2, 3, 4, 5]
        assert (session.latest, session.poll()) == (None, [])
        buffer[:] = 0
        held[1].set()
        first, last = results.get(timeout=PATIENCE_S), results.get(timeout=PATIENCE_S)
        assert [(r.frame, r.dropped, r.view) for r in (first, last)] == [(0, 0, "two"), (5, 4, "two")]
        assert (session.latest, session.poll(), session.poll()) == (last, [first, last], [])


def test_nothing_of_the_last_patient_outlives_a_reset(model, held):
    results = SimpleQueue()
    with model.session(results.put, stall_s=PATIENCE_S) as session:
        session.push(scan("four"))
        assert held[0].wait(PATIENCE_S)
        session.push(scan("four"))
        session.reset()
        session.push(scan("two"))
        held[1].set()
        result = results.get(timeout=PATIENCE_S)
        assert (result.frame, result.view, result.dropped, results.empty()) == (2, "two", 0, True)


def test_a_host_that_stops_pushing_sees_the_view_withdrawn(model):
    results = SimpleQueue()
    with model.session(results.put, stall_s=0.05) as session:
        session.push(scan())
        assert [results.get(timeout=PATIENCE_S).word for _ in range(2)] == ["four", "no signal"]
        assert not session.latest.accepted


@pytest.fixture
def skip_time(monkeypatch):
    """A function that moves time.monotonic on by some seconds."""
    skipped_s, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(skipped_s))
    return skipped_s.append


def test_the_view_is_withdrawn_while_a_callback_blocks(model, skip_time):
    results, go = SimpleQueue(), threading.Event()
    with model.session(lambda result: (results.put(result), go.wait(PATIENCE_S)), stall_s=PATIENCE_S) as session:
        session.push(scan())
        assert results.get(timeout=PATIENCE_S).word == session.latest.word == "four"
        skip_time(PATIENCE_S)
        assert [result.word for result in session.poll()] == ["four", "no signal"]
        assert session.latest.word == "no signal"
        go.set()
        assert results.get(timeout=PATIENCE_S).word == "no signal"
        assert session.poll() == [], "the view is withdrawn once"


def test_a_hung_backend_leaves_no_view_and_its_late_answer_is_not_accepted(model, held, skip_time):
    results, (entered, go) = SimpleQueue(), held
    with model.session(results.put, stall_s=PATIENCE_S) as session:
        go.set()
        session.push(scan())
        assert results.get(timeout=PATIENCE_S).accepted
        go.clear()
        entered.clear()
        session.push(scan())
        assert entered.wait(PATIENCE_S)
        skip_time(PATIENCE_S)
        assert session.latest.word == "no signal"
        go.set()
        assert results.get(timeout=PATIENCE_S).word == "no signal"
        session.push(scan("two"))
        after = results.get(timeout=PATIENCE_S)
        assert (after.view, after.dropped) == ("two", 1)


@pytest.mark.parametrize("closes", ["the model", "the other session"])
def test_callbacks_may_close_anything_at_once(model_path, monkeypatch, closes):
    monkeypatch.setattr(sessions_module, "_CLOSING_S", 10 * PATIENCE_S)
    model, both, done = ViewClassifier.load(model_path, "onnxruntime"), threading.Barrier(2), SimpleQueue()

    def close(other):
        both.wait(PATIENCE_S)
        done.put((model if closes == "the model" else sessions[other]).close())

    sessions = [model.session(lambda _, other=other: close(other), stall_s=PATIENCE_S) for other in (1, 0)]
    for session in sessions:
        session.push(scan())
    assert [done.get(timeout=PATIENCE_S) for _ in sessions] == [None, None]
    model.close()
    assert [(session.latest, session.poll()) for session in sessions] == [(None, [])] * 2
    with pytest.raises(UsageError, match="closed"):
        model.session()


def test_close_returns_while_a_callback_waits_for_its_caller(model, monkeypatch):
    monkeypatch.setattr(sessions_module, "_CLOSING_S", 0.05)
    entered, closed, waits = threading.Event(), threading.Event(), SimpleQueue()
    with model.session(lambda _: (entered.set(), waits.put(closed.wait(PATIENCE_S))), stall_s=PATIENCE_S) as session:
        session.push(scan())
        assert entered.wait(PATIENCE_S)
    closed.set()
    assert (waits.get(timeout=PATIENCE_S), session.latest) == (True, None)


def test_a_forked_child_starts_its_sessions_afresh_and_never_waits_for_its_parents_threads(model_path, tmp_path):
    script = f"""
import os, queue, signal, pytest
from edge_infer import ViewClassifier, open_video
from edge_infer.errors import UsageError
from tests.support.scans import scan
model, on_gpu = (ViewClassifier.load({str(model_path)!r}, "onnxruntime", threads=2) for _ in range(2))
on_gpu.backend, results = "cuda", queue.SimpleQueue()
session = model.session(results.put, stall_s={PATIENCE_S})
decide = lambda view: (session.push(scan(view)), results.get().view)[1]
clip = open_video({str(write_video(tmp_path / "a.avi", [scan()] * 9))!r})
begun = model.stream(clip), model.watch(clip, stall_s={PATIENCE_S})
list(map(next, begun)), decide("four")
if not os.fork():
    signal.alarm({PATIENCE_S})
    print(session.latest, session.poll(), decide("two"), model.classify(clip).view)
    for stream in begun:
        pytest.raises(UsageError, next, stream).match("forked")
    pytest.raises(UsageError, on_gpu.predict, scan()).match("forked")
    model.close()
else:
    print(os.wait()[1], session.latest.view, on_gpu.predict(scan()).view)
    [stream.close() for stream in begun]
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=EXAMPLES.parent)
    assert printed.splitlines() == ["None [] two four", "0 four four"]


def test_several_streams_share_a_model_and_close_ends_every_thread():
    before, frames = set(threading.enumerate()), [frame.image for frame in open_video(get_path("ybr_color"))]
    with ViewClassifier.load(threads=2) as model:
        queues = SimpleQueue(), SimpleQueue()
        sessions = [model.session(queue.put, stall_s=PATIENCE_S) for queue in queues]
        for frame in frames[:10]:
            sessions[0].push(frame)
            sessions[1].push(np.zeros_like(frame))
            assert [queue.get(timeout=PATIENCE_S).view for queue in queues] == ["A4C", None]
    assert set(threading.enumerate()) <= before
    with pytest.raises(UsageError, match="closed"):
        sessions[0].push(frames[0])


def test_an_error_on_the_sessions_thread_reaches_the_host(model):
    with model.session(lambda _: 1 / 0) as session:
        with pytest.raises(UsageError, match="float64"):
            session.push(np.zeros((4, 4)))
        session.push(scan())
        session._thread.join(PATIENCE_S)
        assert session.latest is None
        with pytest.raises(ZeroDivisionError):
            session.poll()


def test_the_library_prints_nothing_and_leaves_logging_and_signals_alone(tmp_path):
    script = f"""
import logging, signal
state = lambda: (logging.root.level, list(logging.root.handlers), [signal.getsignal(n) for n in signal.valid_signals()])
before = state()
from edge_infer import ViewClassifier, open_video
with ViewClassifier.load() as model:
    model.classify({str(get_path("ybr_color"))!r})
    list(model.watch(open_video({str(write_video(tmp_path / "a.avi", [scan()] * 3))!r})))
    model.session().push(next(iter(open_video({str(get_path("rgb_color"))!r}))).image)
assert state() == before
ViewClassifier.load().session()  # left open, it must not keep the host from exiting
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.fixture
def cine(tmp_path):
    return write_video(tmp_path / "cine.avi", [frame.image for frame in open_video(get_path("ybr_color"))])


def test_the_opencv_example(cine):
    assert "A4C" in subprocess.check_output([sys.executable, EXAMPLES / "opencv_loop.py", cine], text=True)


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_example_host_in_another_language(cine):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output(["node", EXAMPLES / "host.mjs", cine, "--realtime"], text=True, env=environment)
    assert (printed.splitlines()[0], printed.splitlines()[-1]) == ("A4C", "no view (stopped)")
