"""`edge-infer bench`."""

from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Option

from edge_infer.cli.options import Model, Threads
from edge_infer.cli.process import leave_cores_to_backbone
from edge_infer.cli.terminal import TerminalProgress


def bench(
    model: Model = None,
    backend: Annotated[str | None, Option(help="One backend.", show_default="each that works here")] = None,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="A clip to time.", show_default="a synthetic 720 x 540 clip")
    ] = None,
    frames: Annotated[int, Option(help="Frames to time in each stage.")] = 300,
    threads: Threads = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Time each stage on each backend, at batch 1.

    Example: edge-infer bench --model model --video clip.avi
    """
    leave_cores_to_backbone()
    from edge_infer import bench as library

    timings = library.bench(model, backend, video=video, frames=frames, threads=threads, progress=TerminalProgress())
    machine = library.describe_machine()
    if json:
        print(dumps({"machine": machine, "threads": threads, "timings": [asdict(timing) for timing in timings]}))
        return
    print(f"{machine['processor']}, {machine['cores']} cores, {frames} frames at batch 1")
    print(f"{'backend':<14}{'stage':<12}{'p50 ms':>9}{'p95 ms':>9}{'p99 ms':>9}{'frames/s':>10}")
    for row in timings:
        print(f"{row.backend:<14}{row.stage:<12}{row.p50_ms:9.2f}{row.p95_ms:9.2f}{row.p99_ms:9.2f}{row.fps:10.1f}")
    print("live: a frame in memory to its decision. file: decoding too, with frames side by side.")
