"""`edge-infer build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from edge_infer.cli.process import leave_cores_to_backbone
from edge_infer.cli.terminal import TerminalProgress, complain, printable

if TYPE_CHECKING:
    from edge_infer.export.build import Built


def build(
    model: Annotated[Path | None, Argument(help="A folder from `export`.", show_default="the starter model")] = None,
    more: Annotated[list[Path] | None, Argument(metavar="MORE", help="More clips.")] = None,
    video: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Clips on which to compare the engine's decisions.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Build again, even if there is a sound engine.")] = False,
) -> None:
    """Build a model's TensorRT engine and caches for this machine, ahead of first use. Needs no torch.

    Example: edge-infer build model --video clips/
    """
    leave_cores_to_backbone()
    from edge_infer.export import build as library

    built = library.build(model, [*(video or []), *(more or [])], force=force, progress=TerminalProgress())
    print_built(built)
    for error in built.comparison.errors:
        complain(str(error))
    raise Exit(1 if built.comparison.errors else 0)


def print_built(built: "Built") -> None:
    print(printable(f"The engine, {'with' if built.head_inside else 'without'} the head inside, is {built.path}"))
    if built.gpu:
        print(f"It reproduces the model's probes on {built.gpu}.")
    else:
        print("It has not been run, since there is no GPU here. Its probes are checked whenever it loads.")
    if built.comparison.frames:
        print(f"It changes {built.comparison.changed} of {built.comparison.frames} decisions on the given clips.")
