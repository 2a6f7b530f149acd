"""`edge-infer build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from edge_infer.cli.process import leave_cores_to_backbone
from edge_infer.cli.terminal import TerminalProgress, print_error, print_lines, print_note
from edge_infer.errors import BackendError

if TYPE_CHECKING:
    from edge_infer.export.build import Built


def build(
    model: Annotated[Path | None, Argument(help="A folder from `export`.", show_default="the starter model")] = None,
    more: Annotated[list[Path] | None, Argument(metavar="MORE", help="More clips.")] = None,
    video: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Clips on which to compare the engine's decisions.")
    ] = None,
    batch: Annotated[
        list[int] | None, Option(min=1, max=4096, help="A batch size to tune for. May be repeated.", show_default="1")
    ] = None,
    force: Annotated[bool, Option("--force", help="Build again, even if there is a sound engine.")] = False,
) -> None:
    """Compile and tune a model's kernels, and build its TensorRT engine, ahead of first use. Needs no torch.

    Example: edge-infer build model --video clips/
    """
    leave_cores_to_backbone()
    from edge_infer.export import build as library
    from edge_infer.export.caches import fill_caches

    clips, causes = [*(video or []), *(more or [])], fill_caches(model, batch or [1])
    for name, cause in causes.items():
        if cause:
            print_note(f"Not {name}, since {cause}")
        else:
            print(f"The kernels of the {name} backend are ready.")
    try:
        library.find_builder()
    except BackendError as refusal:
        if clips or force or all(causes.values()):
            raise
        print_note(f"Not tensorrt, since {refusal}")
        return
    built = library.build(model, clips, force=force, progress=TerminalProgress())
    print_built(built)
    for error in built.comparison.errors:
        print_error(str(error))
    raise Exit(1 if built.comparison.errors else 0)


def print_built(built: "Built") -> None:
    print_lines([f"The engine, {'with' if built.head_inside else 'without'} the head inside, is {built.path}"])
    if built.gpu:
        print(f"It reproduces the model's probes on {built.gpu}.")
    else:
        print("It has not been run, since there is no GPU here. Its probes are checked whenever it loads.")
    if built.comparison.frames:
        print(f"It changes {built.comparison.changed} of {built.comparison.frames} decisions on the given clips.")
