"""Real streams through FFmpeg, over a link that runs on a made-up clock. So each frame's true age is known."""

import threading
from collections import deque
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import av
import numpy as np
import pytest

from edge_infer import Camera
from edge_infer.sources import camera
from edge_infer.views import STALL_S

FPS, FRAMES, BITS = 25, 200, 8
STALL_FROM_S, STALL_TO_S = 3.0, 4.5
_PROMPT = {"tune": "zerolatency", "preset": "ultrafast", "g": "10"}
_REORDERED = {"preset": "veryfast", "g": "10", "bf": "2", "x264-params": "b-adapt=0:scenecut=0"}
STREAMS = {
    "mpegts": ("mpegts", "libx264", "yuv420p", _PROMPT),
    "mpegts with B-frames": ("mpegts", "libx264", "yuv420p", _REORDERED),
    "flv with B-frames": ("flv", "libx264", "yuv420p", _REORDERED),
    "bare h264": ("h264", "libx264", "yuv420p", _PROMPT),
    "mpjpeg": ("mpjpeg", "mjpeg", "yuvj420p", {}),
    "raw": ("nut", "rawvideo", "gray", {}),
    "matroska": ("matroska", "libx264", "yuv420p", _PROMPT),
}


def numbered(number):
    """Bars that spell the number, under enough noise to fill FFmpeg's probe as a real picture does."""
    picture = np.repeat([255 * (number >> bit & 1) for bit in range(BITS)], 16)[None].repeat(64, axis=0)
    picture[:32] = np.random.default_rng(number).integers(0, 256, (32, 16 * BITS))
    return picture.astype(np.uint8)


def number_of(picture):
    return sum(int(picture[48, 16 * bit + 8] > 128) << bit for bit in range(BITS))


@cache
def encoded(name, skipped=range(0), stamped_fps=FPS):
    """For each packet, the number of the newest frame in the stream so far, and the bytes that the muxer lets go."""
    kind, codec, pix_fmt, options = STREAMS[name]
    written, pieces, newest = [], [], 0
    wire = SimpleNamespace(write=lambda data: written.append(bytes(data)) or len(data))
    with av.open(wire, "w", kind, options={"flush_packets": "1"}) as container:
        stream = container.add_stream(codec, stamped_fps, options)
        settings = stream.codec_context
        settings.height, settings.width, settings.pix_fmt, settings.thread_count = 64, 16 * BITS, pix_fmt, 1
        for number in (number for number in range(FRAMES) if number not in skipped):
            frame = av.VideoFrame.from_ndarray(numbered(number), format="gray")
            frame.pts, frame.time_base = number, Fraction(1, stamped_fps)
            for packet in stream.encode(frame):
                newest = max(newest, round(packet.pts * packet.time_base * stamped_fps))
                container.mux(packet)
                pieces.append((newest, b"".join(written)))
                written.clear()
    return pieces


class Link:
    """Gives each piece at its time, and moves the clock on to it. An empty piece ends the connection."""

    def __init__(self, pieces):
        self.now_s, self._pieces = 0.0, deque(pieces)

    def read(self, size):
        if not self._pieces:
            return b""
        due_s, data = self._pieces.popleft()
        self.now_s = max(self.now_s, due_s)
        if data[size:]:
            self._pieces.appendleft((due_s, data[size:]))
        return data[:size]


@pytest.fixture
def receive(monkeypatch):
    def receive(name, delivered_s, made_s=lambda at_s: at_s, ends_s=np.inf, decoding_s=0.0, **settings):
        """When each frame that counts as fresh arrived, and its true age. Both times map from an unhindered one."""
        pieces = [(delivered_s(number / FPS), data) for number, data in encoded(name, **settings) if data]
        link = Link([*(piece for piece in pieces if piece[0] < ends_s), (min(ends_s, pieces[-1][0]), b"")])
        stop, fresh = threading.Event(), []

        def put(frame, arrived_s, late_s):
            link.now_s += decoding_s
            if late_s <= STALL_S:
                fresh.append((arrived_s, arrived_s - made_s(number_of(frame.image) / FPS)))

        monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: link.now_s))
        monkeypatch.setattr(Camera, "_open", lambda _: av.open(link, "r", options=camera._STREAM_OPTIONS))
        Camera("tcp://127.0.0.1:1").fill(SimpleNamespace(put=put, interrupt=stop.set), stop)
        return np.array(fresh).T

    return receive


def burst(at_s):
    return STALL_TO_S if STALL_FROM_S <= at_s < STALL_TO_S else at_s


def backlog_at_twice_the_pace(at_s):
    return at_s if at_s < STALL_FROM_S else max(at_s, STALL_TO_S + (at_s - STALL_FROM_S) / 2)


def bursts_again_and_again(at_s):
    return at_s if at_s < STALL_FROM_S else 1.5 * np.ceil(at_s / 1.5)


def paused(at_s):
    return at_s if at_s < STALL_FROM_S else at_s + STALL_TO_S - STALL_FROM_S


def half_the_pace(at_s):
    return max(at_s, 2 * at_s - STALL_FROM_S)


OLDEST_S = STALL_S + 0.15  # B-frames also wait in the sender, where nothing here can see it


@pytest.mark.parametrize("delivered_s", [burst, backlog_at_twice_the_pace, bursts_again_and_again])
@pytest.mark.parametrize("name", STREAMS)
def test_a_backlog_is_late_and_the_frames_after_it_are_not(receive, name, delivered_s):
    arrived_s, ages_s = receive(name, delivered_s)
    assert ages_s.max() < OLDEST_S
    assert (arrived_s[0] < 1.5, arrived_s[-1] > 7) == (True, True)


@pytest.mark.parametrize("name", STREAMS)
def test_frames_held_over_a_gap_in_the_source_are_late(receive, name):
    arrived_s, ages_s = receive(name, lambda at_s: at_s, skipped=range(75, 113))
    assert ages_s.max() < OLDEST_S
    assert arrived_s[arrived_s > STALL_TO_S][0] < STALL_TO_S + 1.2


@pytest.mark.parametrize("name", STREAMS)
def test_a_source_whose_clock_paused_too_is_soon_followed_again(receive, name):
    arrived_s, ages_s = receive(name, paused, made_s=paused)
    assert ages_s.max() < OLDEST_S
    assert arrived_s[arrived_s > STALL_TO_S][0] < STALL_TO_S + 1.2


@pytest.mark.parametrize("name", STREAMS)
def test_frames_flushed_by_the_end_of_a_silent_stream_are_late(receive, name):
    arrived_s, _ = receive(name, lambda at_s: at_s if at_s < STALL_FROM_S else np.inf, ends_s=STALL_FROM_S + 0.6)
    assert STALL_FROM_S - 0.5 < arrived_s[-1] < STALL_FROM_S


@pytest.mark.parametrize("name", ["mpegts", "raw"])
def test_a_link_or_a_decoder_that_cannot_keep_up_gives_late_frames(receive, name):
    assert receive(name, half_the_pace)[1].max() < OLDEST_S
    assert receive(name, lambda at_s: at_s, decoding_s=1.2 / FPS)[1].max() < OLDEST_S


@pytest.mark.parametrize("stamped_fps", [5, 20, 30, 60, 1000])
@pytest.mark.parametrize("name", ["raw", "mpegts"])
def test_stamps_at_the_wrong_rate_cost_no_frames_and_hide_no_backlog(receive, name, stamped_fps):
    arrived_s, ages_s = receive(name, burst, stamped_fps=stamped_fps)
    assert ages_s.max() < OLDEST_S
    for start_s in (2, 6):
        assert ((start_s - 0.01 < arrived_s) & (arrived_s < start_s + 0.99)).sum() == FPS


@pytest.mark.parametrize("slowed", ["source", "link"])
def test_a_new_connection_tells_a_slower_source_from_a_slower_link(monkeypatch, slowed):
    made_s = half_the_pace if slowed == "source" else lambda at_s: at_s
    link, stop, fresh, opened_s = Link([]), threading.Event(), [], []

    def connect(_):
        """From the newest frame on. A slower link falls behind again."""
        now_s = link.now_s
        opened_s.append(now_s)
        left = [(made_s(number / FPS), data) for number, data in encoded("mpegts") if made_s(number / FPS) >= now_s]
        if slowed == "link":
            left = [(max(at_s, 2 * at_s - max(now_s, STALL_FROM_S)), data) for at_s, data in left]
        if not left:
            stop.set()
        link._pieces = deque(left)
        return av.open(link, "r", options=camera._STREAM_OPTIONS)

    def put(frame, arrived_s, late_s):
        if late_s <= STALL_S:
            fresh.append((arrived_s, arrived_s - made_s(number_of(frame.image) / FPS)))

    def interrupt():
        link.now_s += camera._RETRY_S

    monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: link.now_s))
    monkeypatch.setattr(stop, "wait", lambda _: None)
    monkeypatch.setattr(Camera, "_open", connect)
    Camera("tcp://127.0.0.1:1").fill(SimpleNamespace(put=put, interrupt=interrupt), stop)
    arrived_s, ages_s = np.array(fresh).T
    assert STALL_FROM_S + 2 < opened_s[1] < STALL_FROM_S + 4
    assert ages_s.max() < OLDEST_S
    if slowed == "source":
        assert ((arrived_s > 8.5) & (arrived_s < 12.5)).sum() == 4 * FPS / 2
