"""Serves the live overlay as a page, to this machine alone."""

import secrets
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from typing import Any

import cv2

from edge_infer.errors import UsageError
from edge_infer.outputs import PREVIEW_PORT, page
from edge_infer.outputs.picture import HEIGHT, WIDTH, Painter
from edge_infer.sources import Frame
from edge_infer.views import STALL_S
from edge_infer.views.live import no_signal
from edge_infer.views.results import FrameResult, LiveResult

# It asks for each picture in turn, and so can take the last one down when no answer comes.
_SCRIPT = """
const picture = document.querySelector("img"), state = document.querySelector("#state");
async function refresh() {
  try {
    const answer = await fetch("picture", { signal: AbortSignal.timeout(1500) });
    if (!answer.ok) throw new Error();
    if (answer.status === 200) {
      const shown = picture.src;
      picture.src = URL.createObjectURL(await answer.blob());
      URL.revokeObjectURL(shown);
    }
    picture.hidden = answer.status !== 200;
    state.textContent = picture.hidden ? "Waiting for the first frame." : "Live.";
  } catch {
    picture.hidden = true;
    state.textContent = "Not connected.";
  }
  setTimeout(refresh, picture.hidden ? 500 : 40);
}
refresh();
"""
_BODY = f'<p id="state"></p><img hidden alt="The scan, under its label" width="{WIDTH}" height="{HEIGHT}">'


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, *_: Any) -> None:
        """A browser that goes away in mid-answer is no fault."""


class Preview:
    """Draws only when a browser asks. The address holds a key, so other users and other sites cannot look in."""

    def __init__(self, port: int = PREVIEW_PORT, *, floor: float = 0.0, stall_s: float = STALL_S) -> None:
        self._shown: tuple[FrameResult, Frame | None, float] | None = None  # and when, by time.monotonic
        self._stall_s = stall_s
        self._painter, self._painting = Painter(floor), threading.Lock()
        key, answer = secrets.token_urlsafe(12), self._answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                given, _, name = self.path[1:].partition("/")
                status, kind, body = answer(name if secrets.compare_digest(given.encode(), key.encode()) else None)
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        try:
            self._server = _Server(("127.0.0.1", port), Handler)
        except (OSError, OverflowError) as error:
            raise UsageError(f"the preview cannot use port {port} ({error}); choose another --preview-port") from error
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/{key}/"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.1,), name="edge-infer", daemon=True)
        self._thread.start()

    def show(self, result: FrameResult, frame: Frame | None) -> None:
        self._shown = result, frame, time.monotonic()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def _answer(self, name: str | None) -> tuple[int, str, bytes]:
        if name == "":
            return 200, "text/html", page.page("edge-infer", [_BODY], _SCRIPT, served=True).encode()
        if name != "picture":
            return 404, "text/plain", b"Open the whole address that edge-infer printed."
        if not (shown := self._shown):
            return 204, "image/jpeg", b""
        result, frame, shown_at_s = shown
        silent_s = time.monotonic() - shown_at_s
        if isinstance(result, LiveResult) and frame and silent_s > self._stall_s:  # whoever calls `show` is held up
            result, frame = no_signal(result, silent_s), None
        with self._painting:
            return 200, "image/jpeg", cv2.imencode(".jpg", self._painter.draw(result, frame)[..., ::-1])[1].tobytes()
