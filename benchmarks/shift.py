"""Measures what a cart needs over a day: frame age on a live stream, a soak, and long cines. Prints JSON.

python -m benchmarks.shift VIDEO
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from queue import SimpleQueue

import cv2
import numpy as np

from edge_infer import Camera, ViewClassifier, open_video
from edge_infer.export.stand_in import write_stand_in
from edge_infer.system.machine import describe_machine
from tests.support.scans import dicom, save
from tests.support.streams import StreamServer

FPS, STREAM_S, SOAK_FRAMES = 60, 15, 100_000


def serve(frames: list[np.ndarray], pipe) -> None:
    with StreamServer(lambda index: frames[index % len(frames)], FPS) as server:
        pipe.send(server.url)
        pipe.recv()
    pipe.send(server.sent_s)


def frame_age(frames: list[np.ndarray], scratch: Path) -> dict[str, float]:
    """From a frame's leaving another process to its decision, with a model that takes longer than a frame lasts."""
    write_stand_in(scratch / "slow", "b7", size_px=224)
    ours, theirs = multiprocessing.Pipe()
    (sender := multiprocessing.get_context("spawn").Process(target=serve, args=(frames, theirs))).start()
    seen = []
    with ViewClassifier.load(scratch / "slow") as model, closing(model.watch(Camera(ours.recv()))) as results:
        for result in results:
            seen.append((result, time.monotonic()))
            if result.time_s > STREAM_S:
                break
    ours.send(None)
    sent_s, settled = np.array(ours.recv()), [pair for pair in seen if pair[0].time_s > 1]
    sender.join()
    # Frames that came while the stream was being opened have no number. The quickest arrival shows how many.
    arrived_s, numbers = np.array([(at - r.age_ms / 1000, r.frame) for r, at in settled]).T
    skipped = int((np.searchsorted(sent_s, arrived_s) - 1 - numbers).min())
    ages_ms = [1000 * (at - sent_s[result.frame + skipped]) for result, at in settled]
    inference_ms = np.median([result.latency_ms for result, _ in settled])
    return {
        "inference_ms": round(inference_ms, 1),
        "allowed_ms": round(2 * inference_ms + 1000 / FPS, 1),
        "p99_age_since_sent_ms": round(np.percentile(ages_ms, 99), 1),
        "p99_age_reported_ms": round(np.percentile([result.age_ms for result, _ in settled], 99), 1),
        "decided": len(settled),
        "dropped": sum(result.dropped for result, _ in settled),
    }


def soak(frames: list[np.ndarray]) -> dict[str, list[float]]:
    """Frames pushed into one session as fast as it answers, in ten parts after a warm-up."""
    results, memory_mib, p99_ms, endless = SimpleQueue(), [], [], cycle(frames)
    with ViewClassifier.load() as model, model.session(results.put, stall_s=60) as session:
        for count in (3000, *[SOAK_FRAMES // 10] * 10):
            times_ms = np.empty(count)
            for at, frame in enumerate(islice(endless, count)):
                session.push(frame)
                times_ms[at] = results.get().latency_ms
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            memory_mib.append(round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1))
            p99_ms.append(round(np.percentile(times_ms, 99), 2))
    return {"memory_mib": memory_mib, "p99_ms": p99_ms[1:]}


def long_cine(frames: list[np.ndarray], count: int, scratch: Path) -> dict[str, float]:
    path = save(dicom(list(islice(cycle(frames), count)), FrameTime=33), scratch / "cine.dcm")
    script = (
        "import time, re, cv2; from edge_infer import ViewClassifier; cv2.setNumThreads(0); m = ViewClassifier.load(); "
        f"import pydicom; t = time.perf_counter(); m.classify({str(path)!r}); print(time.perf_counter() - t, "
        "re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])"
    )
    elapsed_s, peak_kib = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    return {"frames": count, "seconds": round(elapsed_s, 2), "peak_memory_mib": round(peak_kib / 1024)}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    cv2.setNumThreads(0)
    clip = [np.ascontiguousarray(frame.image) for frame in open_video(sys.argv[1])]
    with tempfile.TemporaryDirectory() as folder:
        report = {"machine": describe_machine(), "soak": soak(clip), "stream": frame_age(clip, Path(folder))}
        report["cines"] = [long_cine(clip, count, Path(folder)) for count in (200, 2000)]
    print(json.dumps(report, indent=2))
