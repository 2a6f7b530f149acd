"""`edge-infer bench`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edge_infer.cli.options import Json, Model, Precision, Threads
from edge_infer.cli.process import leave_cores_to_backbone
from edge_infer.cli.terminal import TerminalProgress, print_lines, print_written
from edge_infer.errors import UsageError, refuse_options
from edge_infer.system import atomic
from edge_infer.system.text import text_table

if TYPE_CHECKING:
    from edge_infer.bench import BenchReport


def bench(
    more: Annotated[list[str] | None, Argument(metavar="MORE", help="More batch sizes, or files to compare.")] = None,
    model: Model = None,
    backbone: Annotated[
        str | None, Option(metavar="b0..b7", help="An untrained EfficientNet, in place of a model.")
    ] = None,
    size: Annotated[int | None, Option(help="The side of --backbone's input.", show_default="224")] = None,
    backend: Annotated[str | None, Option(help="One backend.", show_default="each that works here")] = None,
    precision: Annotated[Precision | None, Option(help="Of the backbone.", show_default="the model's")] = None,
    batch: Annotated[list[int] | None, Option(metavar="N...", help="Batch sizes.", show_default="1")] = None,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="A clip to time.", show_default="a synthetic 720 x 540 clip")
    ] = None,
    frames: Annotated[int, Option(help="Frames to time in each stage.")] = 300,
    paced: Annotated[bool, Option("--paced", help="Also time 1080p frames that come 30 and 60 a second.")] = False,
    threads: Threads = None,
    json: Json = False,
    compare: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Tabulate and plot results saved from --json.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the latencies as an SVG.", show_default="with --compare only")
    ] = None,
    torch: Annotated[bool, Option("--torch", help="Also time torch.compile on the GPU. It takes minutes.")] = False,
) -> None:
    """Time each stage on each backend. Needs no data and no trained model.

    Example: edge-infer bench --backbone b3 --precision fp16 --batch 1 16 --json > orin.json
    """
    if plot and plot.suffix.lower() != ".svg":
        raise UsageError(f"{plot}: the plot is an SVG; give a name that ends in .svg")
    if compare and not plot:
        plot = Path("edge-infer-bench.svg")
    if plot:
        atomic.check_writable(plot)
    if compare:
        from edge_infer.bench import BenchReport, comparison_table

        refuse_options("--compare", model=model, backbone=backbone, size=size, precision=precision, backend=backend)
        refuse_options("--compare", batch=batch, video=video, paced=paced, threads=threads, json=json, torch=torch)
        reports = [BenchReport.read(file) for file in [*compare, *map(Path, more or [])]]
        print_lines(comparison_table(reports))
        _draw(reports, plot)
        return
    if more and not (batch and all(word.isdecimal() for word in more)):
        raise UsageError(f"got {' '.join(more)}; expected numbers after --batch, or files after --compare")
    if model and backbone:
        raise UsageError("give --model or --backbone, not both")
    if size is not None and not backbone:
        raise UsageError("--size goes with --backbone; a model has its own size")
    leave_cores_to_backbone()
    from edge_infer import bench as library
    from edge_infer.cli.loading import build_if_missing
    from edge_infer.model_folder import ModelFolder

    batches = [*(batch or [1]), *map(int, more or [])]
    library.stages.check_counts(frames, batches)
    peers = []
    if torch:
        from edge_infer.export.torch_peer import TorchPeer

        peers.append(TorchPeer)
    with tempfile.TemporaryDirectory() as scratch:
        if backbone or (precision and precision.value != ModelFolder.open(model).manifest.precision):
            from edge_infer.export.stand_in import write_stand_in

            stand_in = Path(scratch, "model")
            side = 224 if size is None else size
            write_stand_in(stand_in, backbone, (precision or Precision.fp32).value, size_px=side, like=model)
            model = stand_in
        build_if_missing(model, backend)
        progress = TerminalProgress()
        report = library.bench(
            model,
            backend,
            batches=batches,
            video=video,
            frames=frames,
            paced=paced,
            threads=threads,
            peers=peers,
            progress=progress,
        )
    print_lines([report.to_json()] if json else _describe(report))
    _draw([report], plot)


def _describe(report: "BenchReport") -> list[str]:
    from edge_infer.bench import comparison_table

    lines = [f"{report.model}, {report.precision}"]
    for name, load_s in report.load_s.items():
        lines.append(f"{name} on {report.device(name)}, loaded in {load_s:.2f} s")
        rows = [["stage", "batch", "p50 ms", "p95 ms", "p99 ms", "frames/s"]]
        for row in report.timings:
            if row.backend == name:
                times = [f"{time_ms:.3f}" for time_ms in (row.p50_ms, row.p95_ms, row.p99_ms)]
                missed = "" if row.missed is None else f"{row.missed} of {row.runs} late"
                rows.append([row.stage, str(row.batch), *times, f"{row.fps:.1f}", missed])
        lines += text_table(rows, numbers=True)
    lines.append("live: a frame in memory to its decision. file: decoding too, with frames side by side.")
    lines.append("model: preprocessed pixels in host memory to distances in host memory.")
    return lines + (comparison_table([report]) if len(report.load_s) > 1 else [])


def _draw(reports: list["BenchReport"], plot: Path | None) -> None:
    from edge_infer.bench import comparison_plot

    if plot:
        atomic.write_file(plot, comparison_plot(reports).encode())
        print_written(plot)
