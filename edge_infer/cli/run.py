"""`edge-infer run` and `edge-infer demo`."""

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
        list[Path] | None, Option(metavar="PATH", help="A video, DICOM file or still, or a folder of them.")
    ] = None,
    images: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A chest X-ray, or a folder of them. Needs --model.")
    ] = None,
    model: Model = None,
    backend: Backend = "auto",
    json: Annotated[bool, Option("--json", help="Print a JSON line for each input.")] = False,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a row for each frame or film to .jsonl or .csv, or as JSON lines to -."),
    ] = None,
    overlay: Annotated[Path | None, Option(metavar="FILE", help="Write the labelled scan as an .mp4.")] = None,
    threads: Threads = None,
    crop: Annotated[
        str | None, Option(metavar="X,Y,WIDTH,HEIGHT", help="Look for the scan only in this rectangle, in pixels.")
    ] = None,
) -> None:
    """Name the echo view on every frame of each input, or score chest X-rays.

    Example: edge-infer run --video clip.avi --output frames.csv --overlay labelled.mp4
    """
    inputs = [*(video or []), *(images or []), *(more or [])]
    if not inputs:
        raise UsageError("there is nothing to run on; give --video clip.avi, or try `edge-infer demo`")
    if images and (video or overlay or crop):
        raise UsageError("--images is for chest X-rays, and goes with neither --video nor --overlay nor --crop")
    leave_cores_to_backbone()
    if images:
        if not model:
            raise UsageError("--images needs --model; make one from a few films with `edge-infer enroll`")
        from edge_infer.cli.films import run_films

        raise Exit(run_films(inputs, model, backend, threads, json, output))
    from edge_infer.cli.batch import run_batch

    raise Exit(run_batch(inputs, model, backend, threads, json, output, overlay, crop=_read_crop(crop)))


def _read_crop(text: str | None) -> list[int] | None:
    from edge_infer.scan_area import Box

    if text is None:
        return None
    try:
        Box.from_crop(crop := [int(part) for part in text.split(",")])
    except ValueError:
        raise UsageError(f"--crop is {text!r}; expected X,Y,WIDTH,HEIGHT in pixels, such as 120,60,400,380") from None
    return crop


def demo(
    overlay: Annotated[Path, Option(metavar="FILE", help="Where to write the video.")] = Path("edge-infer-demo.mp4"),
) -> None:
    """Run the starter model on three ultrasound files that ship with pydicom. Downloads nothing.

    Example: edge-infer demo
    """
    leave_cores_to_backbone()
    from pydicom.examples import get_path

    from edge_infer.cli.batch import run_batch

    captions = {get_path(name): f"{get_path(name).name}, {shows}" for name, shows in _DEMO_FILES.items()}
    raise Exit(run_batch(list(captions), overlay=overlay, captions=captions))
