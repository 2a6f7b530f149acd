"""`edge-infer enroll`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from edge_infer.cli.options import Force, Out, VoteRule
from edge_infer.cli.terminal import TerminalProgress, print_lines, print_note
from edge_infer.system.text import plural

Base = Annotated[Path | None, Option(metavar="BASE", help="A chest model.", show_default="the starter chest model")]


def enroll(
    support: Annotated[Path, Option(metavar="DIR", help="A folder for each class, or a table of path and label.")],
    out: Out,
    model: Base = None,
    vote: Annotated[VoteRule | None, Option(help="How the subspaces decide.", show_default="the base's")] = None,
    force: Force = False,
) -> None:
    """Make a chest X-ray classifier from a few films of each class. Needs no torch and no training.

    Example: edge-infer enroll --support examples/ --out model
    """
    from edge_infer.xray import enroll as library

    rule = vote.value if vote else None
    found = library.enroll(support, out, model, rule=rule, force=force, progress=TerminalProgress())
    for name, count in found.counts.items():
        accuracy = found.leave_one_out[name]
        figure = "needs a second patient" if accuracy is None else f"{accuracy:.0%}"
        print_lines([f"{name}: {plural(count, 'film')}, leave-one-out accuracy {figure}"])
    for warning in found.warnings:
        print_note(f"warning: {warning}")
    print_note("So few films say little about accuracy. Measure it on other patients with `edge-infer evaluate`.")
    print_note(f"Wrote {out}. Next: edge-infer run --images FILMS --model {shlex.quote(str(out))}")
