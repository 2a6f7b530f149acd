"""`edge-infer evaluate`."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edge_infer.cli.terminal import TerminalProgress, printable
from edge_infer.errors import UsageError


def evaluate(
    folders: Annotated[
        list[Path] | None, Argument(metavar="CHECKPOINT_OR_MODEL", help="Few-shot checkpoints, or one enrolled model.")
    ] = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="Another way to name the enrolled model.")] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR_OR_CSV", help="Labelled films.", show_default="a checkpoint's own")
    ] = None,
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
    """Measure few-shot checkpoints on episodes of their test classes, or an enrolled model on labelled films.

    Example: edge-infer evaluate checkpoint --baselines
    """
    folders, progress = [*filter(None, [model]), *(folders or [])], TerminalProgress()
    if not folders:
        raise UsageError("there is nothing to evaluate; give a checkpoint, or an enrolled model and --data")
    if not (folders[0] / "checkpoint.json").is_file():
        from edge_infer.training.fewshot.evaluate_model import evaluate_model

        if not data or len(folders) > 1:
            raise UsageError(f"{folders[0]}: is no checkpoint; for an enrolled model, give that one folder and --data")
        report = evaluate_model(folders[0], data, prevalence=prevalence, progress=progress)
        lines = _describe_model(report)
    else:
        from edge_infer.training.fewshot import evaluate as library

        variants = library.BASELINES if baselines else {"untrained": library.BASELINES["untrained"]}
        variants = variants | (library.ABLATIONS if ablations else {})
        if other_backbone:
            variants[other_backbone] = {"backbone": other_backbone, "start_from": None}
        library.check_episodes(ways, shots, queries, episodes)
        checkpoints = {str(folder): folder for folder in folders}
        checkpoints |= library.train_comparisons(folders[0], variants, data=data, progress=progress)
        report = library.evaluate_episodes(
            checkpoints, data=data, ways=ways, shots=shots, queries=queries, episodes=episodes, progress=progress
        )
        lines = _describe_episodes(report)
    print(*([dumps(report)] if json else map(printable, lines)), sep="\n")


def _describe_episodes(report: dict[str, Any]) -> list[str]:
    methods, lines = report["methods"], []
    for kind, title in (("accuracy", "Accuracy"), ("f1", "F1")):
        lines.append(f"{title} in %, {report['ways']}-way {report['shots']}-shot, over {report['episodes']} episodes")
        rows = [
            [name, *(_percent(method["classes"][name][kind]) for method in methods.values())]
            for name in next(iter(methods.values()))["classes"]
        ]
        lines += _table([["", *methods], *rows, ["Mean", *(_percent(m["mean"][kind]) for m in methods.values())]])
    return [*lines, "In brackets: 95% intervals from resampling the queries' patients."]


def _describe_model(report: dict[str, Any]) -> list[str]:
    kinds = ("auroc", "sensitivity", "specificity", "precision")
    header = ["", "films", "AUROC", "sensitivity", "specificity", f"precision at {report['prevalence']:.1%}"]
    rows = [[name, str(row["films"]), *(_percent(row[k]) for k in kinds)] for name, row in report["classes"].items()]
    return [
        f"{report['films']} films, of which {report['rejected']} were rejected. Each class against the rest, in %:",
        *_table([header, *rows]),
        "In brackets: 95% intervals from resampling patients. The data must hold no patient who was enrolled.",
    ]


def _percent(figure: dict[str, float | None]) -> str:
    value, low, high = (100 * (figure[key] or 0) for key in ("value", "low", "high"))
    return "none" if figure["value"] is None else f"{value:.1f} ({low:.1f} to {high:.1f})"


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]
