"""The `edge-infer` command. Each command parses, calls the library and prints."""

import gc
import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

from edge_infer.cli import bench, build, calibrate, doctor, enroll, evaluate, export, run, simulate, train
from edge_infer.cli.terminal import print_error
from edge_infer.errors import EdgeInferError, InputError
from edge_infer.system.version import __version__

_EXTRAS = {**dict.fromkeys(("nibabel", "onnxscript", "timm", "torch", "torchvision"), "train"), "ray": "ray"}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(run.run)
app.command()(run.demo)
app.command()(enroll.enroll)
app.command()(calibrate.calibrate)
app.command()(simulate.simulate)
app.add_typer(train.app, name="train")
app.command()(export.export)
app.command()(evaluate.evaluate)
app.command()(build.build)
app.command()(bench.bench)
app.command()(doctor.doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"edge-infer {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Name the echo view on every ultrasound frame, or say "unknown". Score chest X-rays from five examples.

    Research software, not a cleared medical device. To see it work: edge-infer demo
    """


def main() -> None:
    """Exit with 0 if every input was processed, 1 if one was not, and 2 for a wrong call, model or backend."""
    # Leaving by an exception closes the outputs and removes drafts.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # At the default of 700 new objects, collecting garbage during imports takes a twentieth of a start.
    gc.set_threshold(10_000)
    # These quote the contents of tags, which can identify a patient.
    warnings.filterwarnings("ignore", module="pydicom|PIL")
    notices = logging.getLogger("edge_infer")
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    notices.propagate = False
    try:
        app(prog_name="edge-infer")
    except EdgeInferError as error:
        print_error(str(error))
        sys.exit(1 if isinstance(error, InputError) else 2)
    except OSError as error:
        print_error(f"{error.filename or 'cannot write'}: {error.strerror or error}")
        sys.exit(2)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        print_error(
            f"this command needs {error.name}; in the edge-infer checkout, run: pip install '.[{_EXTRAS[error.name]}]'"
        )
        sys.exit(2)
