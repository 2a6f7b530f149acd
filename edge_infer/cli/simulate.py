"""`edge-infer simulate`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from edge_infer.cli.process import keep_freed_memory, leave_cores_to_backbone
from edge_infer.cli.terminal import TerminalProgress, print_lines
from edge_infer.system.text import plural


def simulate(
    hearts: Annotated[Path, Option(metavar="DIR", help="A folder of 3-D hearts, as NIfTI label maps.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the pictures and labels.csv to.")],
    count: Annotated[int, Option(metavar="N", help="Pictures in all, spread over the views and the hearts.")] = 2200,
    seed: Annotated[int, Option(help="Another seed gives other pictures.")] = 0,
    force: Annotated[bool, Option("--force", help="Replace an earlier simulation.")] = False,
) -> None:
    """Draw labelled echo views from 3-D hearts. Needs the train extra.

    Example: edge-infer simulate --hearts hearts --out pictures --count 500
    """
    keep_freed_memory()
    leave_cores_to_backbone()
    from edge_infer.training.views import simulation

    table = simulation.simulate(hearts, out, count, seed=seed, force=force, progress=TerminalProgress())
    following = f"edge-infer train views --data {shlex.quote(str(table))} --out checkpoint --outlier-exposure"
    print_lines([f"{table} lists {plural(count, 'picture')}. To train on them: {following}"])
