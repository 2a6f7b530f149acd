"""`edge-infer evaluate`."""

from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from edge_infer.cli.options import BackendName, Json
from edge_infer.cli.terminal import TerminalProgress, print_lines, print_written
from edge_infer.training.recipe import PREVALENCE, TEST_EPISODES, FewShotRecipe


def evaluate(
    context: Context,
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="CHECKPOINT_OR_MODEL", help="A model or a checkpoint, or several few-shot ones."),
    ] = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="Another way to name the model.")] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR_OR_CSV", help="Labelled scans or films.", show_default="a checkpoint's own")
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write the figures as JSON.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a view model's figures as one HTML page.")
    ] = None,
    backend: BackendName = "auto",
    baselines: Annotated[bool, Option("--baselines", help="Also train ProtoNet and DSN, by the same recipe.")] = False,
    ablations: Annotated[bool, Option("--ablations", help="Also train with fewer losses and subspaces.")] = False,
    other_backbone: Annotated[str | None, Option(metavar="NAME", help="Also train on this timm model.")] = None,
    ways: Annotated[int | None, Option(help="Classes in an episode.", show_default=str(FewShotRecipe.ways))] = None,
    shots: Annotated[
        int | None, Option(help="Support films of each class.", show_default=str(FewShotRecipe.shots))
    ] = None,
    queries: Annotated[
        int | None, Option(help="Query films of each class.", show_default=str(FewShotRecipe.queries))
    ] = None,
    episodes: Annotated[int | None, Option(help="Episodes to score.", show_default=str(TEST_EPISODES))] = None,
    prevalence: Annotated[
        float | None, Option(help="At which an enrolled model's precision is given.", show_default=str(PREVALENCE))
    ] = None,
    json: Json = False,
) -> None:
    """Measure a model on labelled data. With no model, measure the echo starter.

    A view checkpoint is measured with every scorer, and a few-shot checkpoint on episodes of its test classes.

    Example: edge-infer evaluate model --data test.csv --output figures.json --report report.html
    """
    from edge_infer.training import evaluation

    folders = [*filter(None, [model]), *(folders or [])]
    options = {name: value for name, value in context.params.items() if name not in ("folders", "model", "json")}
    found = evaluation.evaluate(
        folders[0] if folders else None, others=folders[1:], progress=TerminalProgress(), **options
    )
    print_lines([dumps(found.figures)] if json else found.describe())
    print_written(output, report)
