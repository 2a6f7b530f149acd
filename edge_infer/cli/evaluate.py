"""`edge-infer evaluate`."""

from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_infer import atomic
from edge_infer.cli.figures import describe_episodes, describe_model, describe_views
from edge_infer.cli.options import Backend
from edge_infer.cli.terminal import TerminalProgress, printable, say
from edge_infer.errors import UsageError


def evaluate(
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
    backend: Backend = "auto",
    baselines: Annotated[bool, Option("--baselines", help="Also train ProtoNet and DSN, by the same recipe.")] = False,
    ablations: Annotated[bool, Option("--ablations", help="Also train with fewer losses and subspaces.")] = False,
    other_backbone: Annotated[str | None, Option(metavar="NAME", help="Also train on this timm model.")] = None,
    ways: Annotated[int, Option(help="Classes in an episode.")] = 3,
    shots: Annotated[int, Option(help="Support films of each class.")] = 5,
    queries: Annotated[int, Option(help="Query films of each class.")] = 5,
    episodes: Annotated[int, Option(help="Episodes to score.")] = 1000,
    prevalence: Annotated[float, Option(help="At which an enrolled model's precision is given.")] = 0.05,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a model on labelled data. With no model, measure the echo starter.

    A view checkpoint is measured with every scorer, and a few-shot checkpoint on episodes of its test classes.

    Example: edge-infer evaluate model --data test.csv --output figures.json --report report.html
    """
    folders, progress = [*filter(None, [model]), *(folders or [])], TerminalProgress()
    if not (folders or data):
        raise UsageError("there is nothing to evaluate; give a checkpoint, or a model and --data")
    task, is_checkpoint = _task_of(folders[0]) if folders else ("views", False)
    if (len(folders) > 1 and task != "fewshot") or not (is_checkpoint or data):
        raise UsageError(f"{folders[0]}: is no few-shot checkpoint; give that one folder, and --data for a model")
    if report and task != "views":
        raise UsageError("--report is for view models; use --output for a chest model's figures")
    for path, suffix in ((output, ".json"), (report, ".html")):
        if path:
            atomic.check_file(path, suffix)
    if task == "views":
        from edge_infer.training.evaluation import evaluate_views

        found = evaluate_views(folders[0] if folders else None, data, backend=backend, progress=progress)
        figures, lines = found.figures, describe_views(found.figures)
        if report:
            atomic.write_file(report, found.page().encode())
    elif data and not is_checkpoint:
        from edge_infer.training.fewshot.evaluate_model import evaluate_model

        figures = evaluate_model(folders[0], data, prevalence=prevalence, backend=backend, progress=progress)
        lines = describe_model(figures)
    else:
        from edge_infer.training.fewshot import evaluate as library

        variants = library.BASELINES if baselines else {"untrained": library.BASELINES["untrained"]}
        variants = variants | (library.ABLATIONS if ablations else {})
        if other_backbone:
            variants[other_backbone] = {"backbone": other_backbone, "start_from": None}
        library.check_episodes(ways, shots, queries, episodes)
        checkpoints = {str(folder): folder for folder in folders}
        checkpoints |= library.train_comparisons(folders[0], variants, data=data, progress=progress)
        figures = library.evaluate_episodes(
            checkpoints, data=data, ways=ways, shots=shots, queries=queries, episodes=episodes, progress=progress
        )
        lines = describe_episodes(figures)
    if output:
        atomic.write_file(output, dumps(figures, indent=1).encode())
    print(*([dumps(figures)] if json else map(printable, lines)), sep="\n")
    for written in filter(None, (output, report)):
        say(f"Wrote {written}")


def _task_of(folder: Path) -> tuple[str, bool]:
    """The task, and whether the folder is a checkpoint."""
    if (folder / "checkpoint.json").is_file():
        from edge_infer.training.checkpoint import read_task

        return read_task(folder), True
    from edge_infer.model_folder import ModelFolder

    return ModelFolder.open(folder).manifest.task, False
