"""`edge-infer run` and `edge-infer demo`."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from edge_infer.cli.options import BackendName, Model, Threads
from edge_infer.cli.process import leave_cores_to_backbone
from edge_infer.errors import UsageError
from edge_infer.outputs import PREVIEW_PORT
from edge_infer.views import STALL_S

_DEMO_FILES = {
    "ybr_color": "a cine of an apical four-chamber view (model-labelled)",
    "rgb_color": "a lymph node",
    "palette_color": "an obstetric probe that shows no anatomy",
}


_input = partial(Option, rich_help_panel="Inputs")
_output = partial(Option, rich_help_panel="Outputs")
_live = partial(Option, rich_help_panel="Live")
_archive = partial(Option, rich_help_panel="Archives")


def run(
    more: Annotated[list[Path] | None, Argument(metavar="MORE", help="More inputs.")] = None,
    video: Annotated[
        list[Path] | None, _input(metavar="PATH", help="A video, DICOM file or still, or a folder of them.")
    ] = None,
    camera: Annotated[
        str | None, _input(metavar="SOURCE", help="A device's number or path, or a stream's URL.")
    ] = None,
    images: Annotated[
        list[Path] | None, _input(metavar="PATH", help="A chest X-ray, or a folder of them. Needs --model.")
    ] = None,
    crop: Annotated[
        str | None, _input(metavar="X,Y,WIDTH,HEIGHT", help="Look for the scan only here, in pixels.")
    ] = None,
    list_passed_over: Annotated[
        bool, _input("--list-passed-over", help="Name each file in a folder that was passed over, with the cause.")
    ] = False,
    model: Model = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="VIEW,VIEW", help="Accept these views alone, and reject the others as not_wanted."),
    ] = None,
    backend: BackendName = "auto",
    threads: Threads = None,
    json: Annotated[bool, _output("--json", help="Print a JSON line for each input, or each live frame.")] = False,
    output: Annotated[
        Path | None, _output(metavar="FILE", help="A row for each frame or film: .jsonl, .csv, or - to print.")
    ] = None,
    overlay: Annotated[Path | None, _output(metavar="FILE", help="The labelled scan, as an .mp4.")] = None,
    report: Annotated[Path | None, _output(metavar="FILE", help="One self-contained .html page.")] = None,
    realtime: Annotated[bool, _live("--realtime", help="Play files as if they were live.")] = False,
    preview: Annotated[bool, _live("--preview", help="Serve the overlay on a page, to this machine alone.")] = False,
    preview_port: Annotated[int, _live(min=0, max=65535, help="0 takes a free one.")] = PREVIEW_PORT,
    duration: Annotated[float | None, _live(min=0, max=1e6, help="Stop after this many seconds.")] = None,
    stall: Annotated[float, _live(help="Seconds with no frame after which the view is withdrawn.")] = STALL_S,
    size: Annotated[str | None, _live(metavar="WIDTHxHEIGHT", help="To ask of a device.")] = None,
    fps: Annotated[float | None, _live(help="To ask of a device.")] = None,
    pixel_format: Annotated[str | None, _live(help="To ask of a device: uyvy422, nv12, mjpeg...")] = None,
    ray: Annotated[str | None, _archive(metavar="ADDRESS", help="Spread the files over a Ray cluster.")] = None,
    restart: Annotated[bool, _archive("--restart", help="Do not go on from a stopped run's --output.")] = False,
) -> None:
    """Name the echo view on every frame of each input, or score chest X-rays.

    Example: edge-infer run --video clip.avi --output frames.csv --report report.html
    """
    inputs = [*(video or []), *(images or []), *(more or [])]
    live = camera is not None or realtime
    has_url = any(re.match(r"[a-zA-Z]\w+:/", str(path)) and not path.exists() for path in inputs)
    live_options = preview or duration is not None or stall != STALL_S
    for wrong, cause in (
        (not inputs and camera is None, "there is nothing to run on; give --video clip.avi, or try `edge-infer demo`"),
        (has_url, "a URL goes after --camera"),
        (inputs and camera is not None, "give --camera or files, not both"),
        (images and (video or live), "--images is for chest X-rays, and goes with neither --video nor --realtime"),
        (images and not model, "--images needs --model; make one from a few films with `edge-infer enroll`"),
        (live_options and not live, "--preview, --duration and --stall need --camera or --realtime"),
        (preview_port != PREVIEW_PORT and not preview, "--preview-port needs --preview"),
        ((size or fps or pixel_format) and camera is None, "--size, --fps and --pixel-format need --camera"),
        ((ray or restart) and live, "--ray and --restart are for files, and go with neither --camera nor --realtime"),
        (list_passed_over and live, "--list-passed-over goes with neither --camera nor --realtime"),
    ):
        if wrong:
            raise UsageError(cause)
    leave_cores_to_backbone()
    from edge_infer.archive.files import FileRun
    from edge_infer.archive.jobs import Job
    from edge_infer.cli.batch import run_batch
    from edge_infer.model_folder import ModelFolder, ViewHead, XrayHead
    from edge_infer.outputs.paths import OutputPaths

    box = _numbers("--crop", crop, ",", "X,Y,WIDTH,HEIGHT in pixels, such as 120,60,400,380", 4)
    if video or live or images:
        folder = ModelFolder.open_as(XrayHead if images else ViewHead, model)
    else:
        folder = ModelFolder.open(model)
    job = Job(folder, backend, threads, box, report is not None, ",".join(only) if only else None)
    print_rows = output == Path("-")
    outputs = OutputPaths(None if print_rows else output, overlay, report)
    if not live:
        files = FileRun(job, inputs, outputs, ray, restart)
        raise Exit(run_batch(files, json, print_rows, list_passed_over=list_passed_over))
    from edge_infer.cli.live import run_live
    from edge_infer.sources.camera import Camera

    source = None
    if camera is not None:
        sides = _numbers("--size", size, "x", "WIDTHxHEIGHT, such as 1920x1080", 2)
        frame_size = (sides[0], sides[1]) if sides else None
        source = Camera(camera, size=frame_size, fps=fps, pixel_format=pixel_format, crop=box)
    port = preview_port if preview else None
    raise Exit(run_live(source or inputs, job, outputs, json or print_rows, port, duration, stall))


def _numbers(option: str, text: str | None, separator: str, expected: str, count: int) -> list[int] | None:
    if text is None:
        return None
    if len(parts := text.lower().split(separator)) != count or not all(part.strip().isdecimal() for part in parts):
        raise UsageError(f"{option} is {text!r}; expected {expected}")
    return [int(part) for part in parts]


def demo(
    overlay: Annotated[Path, Option(metavar="FILE", help="Where to write the video.")] = Path("edge-infer-demo.mp4"),
) -> None:
    """Run the starter model on three ultrasound files that ship with pydicom. Downloads nothing.

    Example: edge-infer demo
    """
    leave_cores_to_backbone()
    from pydicom.examples import get_path

    from edge_infer.archive.files import FileRun
    from edge_infer.archive.jobs import Job
    from edge_infer.cli.batch import run_batch
    from edge_infer.model_folder import ModelFolder
    from edge_infer.outputs.paths import OutputPaths

    captions = {get_path(name): f"{get_path(name).name}, {shows}" for name, shows in _DEMO_FILES.items()}
    files = FileRun(Job(ModelFolder.open(None)), list(captions), OutputPaths(overlay=overlay))
    raise Exit(run_batch(files, json=False, print_rows=False, captions=captions))
