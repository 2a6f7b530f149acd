"""The view classifier that hosts embed."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import NamedTuple, TypeAlias, cast
from weakref import WeakSet

import numpy as np

from edge_infer.arrays import Floats, Picture
from edge_infer.backends import Backend, load_backend
from edge_infer.backends.base import Outputs, Scan
from edge_infer.errors import InputError, UsageError
from edge_infer.kernels.cuda.memory import CudaArray
from edge_infer.model_folder import LoadedModel, ModelFolder, Observer, ViewHead
from edge_infer.preprocess import Prepared, locate_scan
from edge_infer.preprocess.tracking import AreaTracker
from edge_infer.sources import Clip, Frame, InputFile, open_video
from edge_infer.sources.camera import LiveSource, Realtime
from edge_infer.sources.clip import ASSUMED_FPS
from edge_infer.sources.in_memory import Color, GpuFrames
from edge_infer.system.read_ahead import map_ahead
from edge_infer.views import STALL_S
from edge_infer.views.clock import FrameClock
from edge_infer.views.drift import Drift, DriftMonitor
from edge_infer.views.live import watch
from edge_infer.views.results import ClipResult, FrameResult, LiveResult, Reason
from edge_infer.views.session import Session
from edge_infer.views.smoothing import Reading, Smoother
from edge_infer.views.steps import Step, in_one_process
from edge_infer.views.verdict import Verdict
from edge_infer.views.wanted import wanted_views

AnyFrame: TypeAlias = Picture | CudaArray | Frame

_SCAN_S = 10.0  # of a stream count as one scan, for noticing drift


class _Pending(NamedTuple):
    frame: Frame
    scan: Scan
    elapsed_s: float = 0.0  # already spent on it


class _Inferred(NamedTuple):
    frame: Frame
    prepared: Prepared
    reading: Reading
    outputs: Outputs
    elapsed_s: float


class ViewClassifier(LoadedModel):
    """Names the echo view on a frame, or rejects it. One instance can serve several threads and streams."""

    def __init__(self, model: ModelFolder[ViewHead], backend: Backend, only: Iterable[str] | None = None) -> None:
        self._sessions, self._closed = WeakSet[Session](), False
        self._listing = threading.RLock()  # so that no session begins unseen while the model closes
        super().__init__(model.manifest, backend)
        self.wanted = wanted_views(self.classes, only)
        self.thresholds = {view: model.manifest.scorer.threshold_of(view) for view in self.classes}
        self.monitor = DriftMonitor(model)
        self._rule = replace(model.manifest.scorer, thresholds=self.thresholds)
        self._gpu_frames = GpuFrames()
        backend.ready_for_scans()

    def close(self) -> None:
        """Close its sessions, and free the backend's threads and weights."""
        with self._listing:
            sessions, self._closed = list(self._sessions), True
        Session.close_all(sessions)
        super().close()
        self._gpu_frames = GpuFrames()

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | None = None,
        backend: str = "auto",
        *,
        threads: int | None = None,
        only: Iterable[str] | None = None,
    ) -> "ViewClassifier":
        """Load a model folder, or the starter model. `threads` defaults to the usable cores, up to 8.

        With `only`, any other view that the model knows is rejected as "not_wanted".
        """
        model = ModelFolder.open_as(ViewHead, path)
        wanted = wanted_views(model.manifest.classes, only)
        return cls(model, load_backend(model.network(), backend, threads), wanted)

    @property
    def drift(self) -> Drift | None:
        """How the scores of recent clips and streams have moved away from those at calibration, if they have."""
        return self.monitor.check()

    def predict(self, frame: AnyFrame, color: Color = "rgb") -> FrameResult:
        """Decide on one uint8 frame, (H, W) or (H, W, 3), by itself. Keeps no state."""
        grey = self._as_frame(frame, color, 0, 0.0)
        scan = Scan(grey.image, partial(locate_scan, grey))
        return self._decide(self._infer(_Pending(grey, scan)), None, None).result

    def stream(
        self, frames: Iterable[AnyFrame], color: Color = "rgb", *, fps: float = ASSUMED_FPS
    ) -> Generator[FrameResult, None, None]:
        """Yield a smoothed result for each frame. Plain arrays are taken to arrive at `fps`.

        A file from `open_video` is read ahead, with a frame on each core. Any other iterable may be
        live, so each of its frames gets every core, and is answered before the next is asked for.
        """
        if not 0 < fps < math.inf:
            raise UsageError(f"fps is {fps}; expected a positive number")
        if isinstance(frames, str | PathLike):
            raise UsageError(f"stream takes frames, not a path; pass open_video({str(frames)!r})")
        if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] in (1, 3):
            raise UsageError(f"an array of shape {frames.shape} is one frame; pass it to predict, or in a list")
        return (step.result for step in self.steps(frames, color, fps))

    def session(self, on_result: Callable[[LiveResult], object] | None = None, *, stall_s: float = STALL_S) -> Session:
        """A live stream that the host pushes frames into. `on_result` is called on the session's own thread."""
        session = Session(self, on_result, stall_s)
        with self._listing:
            if self._closed or self._engine is None:
                raise UsageError(self._why_closed)
            self._sessions.add(session)
        return session

    def watch(self, source: LiveSource | Clip, *, stall_s: float = STALL_S) -> Generator[LiveResult, None, None]:
        """Yield a result for the newest frame of a camera each time, or of a clip that plays at its own pace."""
        return (step.result for step in watch(self, Realtime(source) if isinstance(source, Clip) else source, stall_s))

    def classify(
        self, clip: Clip | str | PathLike[str], on_frame: Callable[[Step], object] | None = None
    ) -> ClipResult:
        """The verdict and segments for a file. `on_frame` sees each frame's step as it is decided.

        A file that breaks off gives a result with `complete` false. One with no good frame raises InputError.
        """
        result = self.verdict(clip if isinstance(clip, Clip) else open_video(clip), on_frame)
        return self.monitor.review(result)[0]

    def verdict(self, clip: Clip, on_frame: Callable[[Step], object] | None = None) -> ClipResult:
        """As `classify`, with no check for drift."""
        verdict, cause = Verdict(), None
        try:
            with closing(self._steps(clip, "rgb", ASSUMED_FPS)) as steps:
                for step in steps:
                    verdict.add(step.result)
                    if on_frame:
                        on_frame(step)
        except InputError as error:
            if not verdict.frames:
                raise
            cause = error.cause
        return verdict.result(str(clip.path), self.backend, cause)

    def score_files(
        self, files: list[InputFile], crop: Sequence[int] | None, observer: Observer
    ) -> Generator[ClipResult | InputError | None, None, None]:
        for file in files:
            try:
                clip = open_video(file.path, crop)
                observer.on_open(clip)
                yield self.verdict(clip, observer.on_step)
            except InputError as error:
                yield None if file.may_skip(error) else error

    def steps(
        self, frames: Iterable[AnyFrame], color: Color = "rgb", fps: float = ASSUMED_FPS
    ) -> Generator[Step, None, None]:
        """As `stream`, with all that lies behind each result."""
        clock, result, noted_s, noted = FrameClock(), None, None, False
        with closing(self._steps(frames, color, fps)) as steps:
            for step in steps:
                result, now_s = step.result, clock.tick(step.result.time_s)
                if noted_s is None:
                    noted_s = now_s
                elif now_s - noted_s >= _SCAN_S:
                    self.monitor.add(result)
                    noted_s, noted = now_s, True
                yield step
        if result and not noted:
            self.monitor.add(result)

    def _after_fork(self) -> None:
        super()._after_fork()
        self._listing = threading.RLock()
        for session in self._sessions:
            session.after_fork()

    def _steps(self, frames: Iterable[AnyFrame], color: Color, fps: float) -> Generator[Step, None, None]:
        source = str(frames.path) if isinstance(frames, Clip) else None
        tracker, clock = AreaTracker(), FrameClock()
        greys = (self._as_frame(item, color, at, at / fps) for at, item in enumerate(frames))
        if isinstance(frames, Clip) and frames.frame_count_hint != 1:
            located = (_locate_now(frame, tracker, clock) for frame in greys)  # in order, ahead of the lanes
            inferred = in_one_process(map_ahead(partial(self._infer, one_lane=True), located, self.engine.lanes))
        else:
            inferred = (self._infer(_locate_meanwhile(frame, tracker, clock)) for frame in greys)
        smoother = Smoother([self._rule.times(self._rule.borderline, limit) for limit in self.thresholds.values()])
        with closing(greys), closing(inferred):
            for item in inferred:
                yield self._decide(item, smoother, source)

    def _as_frame(self, item: AnyFrame, color: Color, index: int, time_s: float) -> Frame:
        # A picture on a GPU can be cropped and resized, which is all that is done to it here.
        grey = cast(Picture, self._gpu_frames.grey(item.image if isinstance(item, Frame) else item, color))
        if not isinstance(item, Frame):
            return Frame(grey, index, time_s)
        if grey is item.image and isinstance(item.time_s, float):  # true of a feed's frames, and `replace` is slow
            return item
        return replace(item, image=grey, time_s=math.nan if item.time_s is None else float(item.time_s))

    def _infer(self, pending: _Pending, one_lane: bool = False) -> _Inferred:
        started = time.perf_counter() - pending.elapsed_s
        prepared, outputs = self.engine.infer_scan(pending.scan, self.manifest.preprocessing.size_px, one_lane)
        reading = self._read(outputs["distances"][0], prepared)
        return _Inferred(pending.frame, prepared, reading, outputs, time.perf_counter() - started)

    def _read(self, distances: Floats, prepared: Prepared) -> Reading:
        listed = distances.tolist()  # for so few numbers, Python is quicker than NumPy
        if not all(map(math.isfinite, listed)):
            return Reading(0, math.inf, [1 / len(distances)] * len(distances), "unknown_view")
        score = min(listed)
        nearest = listed.index(score)
        shares = self._rule.probabilities(listed)
        reason: Reason | None = None
        if prepared.area.rejection:
            reason = prepared.area.rejection
        elif prepared.blank or not self._rule.accepts(score, self.classes[nearest]):
            reason = "blank" if prepared.blank or prepared.area.outline is None else "unknown_view"
        elif len(shares) > 1 and shares[nearest] < self._rule.least_odds * sorted(shares)[-2]:
            reason = "unsure"
        return Reading(nearest, score, shares, reason)

    def _decide(self, inferred: _Inferred, smoother: Smoother | None, source: str | None) -> Step:
        started = time.perf_counter()
        frame, raw = inferred.frame, inferred.reading
        reading = smoother.update(frame.time_s, raw) if smoother else raw
        best_view, second_view = self.classes[reading.nearest], None
        if reading.reason == "unsure":
            rivals = (pair for pair in zip(reading.probabilities, self.classes, strict=True) if pair[1] != best_view)
            second_view = max(rivals)[1]
        # After smoothing, so that a view that is not wanted still outvotes a wanted neighbour.
        reason = reading.reason or (None if best_view in self.wanted else "not_wanted")
        result = FrameResult(
            source=source,
            frame=frame.index,
            time_s=frame.time_s,
            view=None if reason else best_view,
            best_view=best_view,
            accepted=reason is None,
            reason=reason,
            confidence=reading.probabilities[reading.nearest],
            score=reading.score,
            raw_score=raw.score,
            latency_ms=round(1000 * (inferred.elapsed_s + time.perf_counter() - started), 3),
            threshold=self.thresholds[best_view],
            second_view=second_view,
        )
        prepared = inferred.prepared
        return Step(result, frame, prepared.area, raw, prepared.pixels, prepared.blank, inferred.outputs)


def _locate_now(frame: Frame, tracker: AreaTracker, clock: FrameClock) -> _Pending:
    started = time.perf_counter()
    area = tracker.update(clock.retime(frame))
    return _Pending(frame, Scan(frame.image, lambda: area), time.perf_counter() - started)


def _locate_meanwhile(frame: Frame, tracker: AreaTracker, clock: FrameClock) -> _Pending:
    """Leaves the search to the backend, which may run it while a GPU works on the likely area."""
    return _Pending(frame, Scan(frame.image, partial(tracker.update, clock.retime(frame)), tracker.likely(frame)))
