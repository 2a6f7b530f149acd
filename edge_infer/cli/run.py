"""`edge-infer run` and `edge-infer demo`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from edge_infer.cli.options import Backend, Model, Threads
from edge_infer.cli.process import leave_cores_to_backbone
from edge_infer.errors import UsageError

_DEMO_FILES = {
    "ybr_color": "a cine of an apical four-chamber view (model-labelled)",
    "rgb_color": "a lymph node",
    "palette_color": "an obstetric probe that shows no anatomy",
}


def run(
    more: Annotated[list[Path] | None, Argument(metavar="MORE", help="More inputs.")] = None,
    video: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A video, DICOM file or still, or a folder of them.", rich_help_panel="Inputs"),
    ] = None,
    camera: Annotated[
        str | None,
        Option(metavar="SOURCE", help="A device's number or path, or a stream's URL.", rich_help_panel="Inputs"),
    ] = None,
    images: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A chest X-ray, or a folder of them. Needs --model.", rich_help_panel="Inputs"),
    ] = None,
    crop: Annotated[
        str | None,
        Option(metavar="X,Y,WIDTH,HEIGHT", help="Look for the scan only here, in pixels.", rich_help_panel="Inputs"),
    ] = None,
    model: Model = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="VIEW,VIEW", help="Accept these views alone, and reject the others as not_wanted."),
    ] = None,
    backend: Backend = "auto",
    threads: Threads = None,
    json: Annotated[
        bool, Option("--json", help="Print a JSON line for each input, or each live frame.", rich_help_panel="Outputs")
    ] = False,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A row for each frame or film: .jsonl, .csv, or - to print.", rich_help_panel="Outputs"
        ),
    ] = None,
    overlay: Annotated[
        Path | None, Option(metavar="FILE", help="The labelled scan, as an .mp4.", rich_help_panel="Outputs")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="One self-contained .html page.", rich_help_panel="Outputs")
    ] = None,
    realtime: Annotated[
        bool, Option("--realtime", help="Play files as if they were live.", rich_help_panel="Live")
    ] = False,
    preview: Annotated[
        bool, Option("--preview", help="Serve the overlay on a page, to this machine alone.", rich_help_panel="Live")
    ] = False,
    preview_port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.", rich_help_panel="Live")] = 8765,
    duration: Annotated[
        float | None, Option(min=0, max=1e6, help="Stop after this many seconds.", rich_help_panel="Live")
    ] = None,
    stall: Annotated[
        float, Option(help="Seconds with no frame after which the view is withdrawn.", rich_help_panel="Live")
    ] = 0.5,
    size: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", help="To ask of a device.", rich_help_panel="Live")
    ] = None,
    fps: Annotated[float | None, Option(help="To ask of a device.", rich_help_panel="Live")] = None,
    pixel_format: Annotated[
        str | None, Option(help="To ask of a device: uyvy422, nv12, mjpeg...", rich_help_panel="Live")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the files over a Ray cluster.", rich_help_panel="Archives")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Do not go on from a stopped run's --output.", rich_help_panel="Archives")
    ] = False,
) -> None:
    """Name the echo view on every frame of each input, or score chest X-rays.

    Example: edge-infer run --video clip.avi --output frames.csv --report report.html
    """
    inputs, live = [*(video or []), *(images or []), *(more or [])], camera is not None or realtime
    for wrong, cause in (
        (not inputs and camera is None, "there is nothing to run on; give --video clip.avi, or try `edge-infer demo`"),
        (
            any(re.match(r"[a-zA-Z]\w+:/", str(path)) and not path.exists() for path in inputs),
            "a URL goes after --camera",
        ),
        (inputs and camera is not None, "give --camera or files, not both"),
        (images and (video or overlay), "--images is for chest X-rays, and goes with neither --video nor --overlay"),
        (images and (crop or live), "--images is for chest X-rays, and goes with neither --crop nor --realtime"),
        (images and only, "--images is for chest X-rays, and --only names echo views"),
        (images and not model, "--images needs --model; make one from a few films with `edge-infer enroll`"),
        ((preview or duration is not None) and not live, "--preview and --duration need --camera or --realtime"),
        ((size or fps or pixel_format) and camera is None, "--size, --fps and --pixel-format need --camera"),
        (ray and (live or overlay), "--ray is for files, and goes with neither --camera, --realtime nor --overlay"),
    ):
        if wrong:
            raise UsageError(cause)
    leave_cores_to_backbone()
    from edge_infer.cli.settings import Settings
    from edge_infer.scan_area import Box

    if box := _numbers("--crop", crop, ",", "X,Y,WIDTH,HEIGHT in pixels, such as 120,60,400,380", 4):
        Box.from_crop(box)
    settings = Settings(model, backend, threads, box, json, output, overlay, report, ",".join(only) if only else None)
    if not live:
        from edge_infer.cli.batch import run_batch

        raise Exit(run_batch(inputs, settings, bool(images), ray, restart))
    from edge_infer.cli.live import run_live
    from edge_infer.live.sources import Camera

    sides = _numbers("--size", size, "x", "WIDTHxHEIGHT, such as 1920x1080", 2)
    source = None
    if camera is not None:
        source = Camera(
            camera, size=(sides[0], sides[1]) if sides else None, fps=fps, pixel_format=pixel_format, crop=box
        )
    raise Exit(run_live(source or inputs, settings, preview_port if preview else None, duration, stall))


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

    from edge_infer.cli.batch import run_batch
    from edge_infer.cli.settings import Settings

    captions = {get_path(name): f"{get_path(name).name}, {shows}" for name, shows in _DEMO_FILES.items()}
    raise Exit(run_batch(list(captions), Settings(overlay=overlay), captions=captions))
