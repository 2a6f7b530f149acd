"""A camera on the loopback interface: frames over TCP, at a steady pace."""

import socket
import threading
import time
from contextlib import suppress
from fractions import Fraction
from itertools import count

import av
import numpy as np

_LIVE = {"tune": "zerolatency", "preset": "ultrafast", "g": "15"}


class StreamServer:
    """Sends `picture(n)` as frame n of each connection. `sent_s` holds the time at which each frame left."""

    def __init__(self, picture, fps=60, port=0, container="nut", codec="rawvideo", pix_fmt="gray", frames=None):
        self._settings, self.sent_s = (picture, fps, container, codec, pix_fmt, frames), []
        self._listener = socket.create_server(("127.0.0.1", port))
        self._listener.settimeout(0.05)
        self.port = self._listener.getsockname()[1]
        self.url = f"tcp://127.0.0.1:{self.port}"
        self.paused, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        self._listener.close()

    def _serve(self):
        while not self._stopped.is_set():
            with suppress(OSError, av.FFmpegError), self._listener.accept()[0] as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with connection.makefile("wb", buffering=0) as wire:
                    self._send(wire)

    def _send(self, wire):
        picture, fps, kind, codec, pix_fmt, frames = self._settings
        with av.open(wire, "w", kind, options={"flush_packets": "1"}) as container:
            stream = container.add_stream(codec, fps, _LIVE if codec == "libx264" else {})
            settings = stream.codec_context
            settings.height, settings.width = picture(0).shape
            settings.pix_fmt, settings.bit_rate, settings.thread_count = pix_fmt, 8_000_000, 1
            started = time.monotonic()
            for index in range(frames) if frames else count():
                frame = av.VideoFrame.from_ndarray(np.dstack([picture(index)] * 3), format="rgb24")
                frame.pts, frame.time_base = index, Fraction(1, fps)
                packets = stream.encode(frame)
                if self._stopped.wait(started + index / fps - time.monotonic()):
                    return
                if not self.paused.is_set():
                    self.sent_s.append(time.monotonic())
                    container.mux(packets)
