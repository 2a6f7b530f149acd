"""An evaluation's figures as lines of text."""

from typing import Any

from edge_infer.outputs.figures import percent, view_tables


def describe_views(figures: dict[str, Any]) -> list[str]:
    lines = []
    for title, rows in view_tables(figures).items():
        lines += [title, *_table(rows)]
    return [*lines, "In brackets: 95% intervals from resampling patients."]


def describe_episodes(report: dict[str, Any]) -> list[str]:
    methods, lines = report["methods"], []
    for kind, title in (("accuracy", "Accuracy"), ("f1", "F1")):
        lines.append(f"{title} in %, {report['ways']}-way {report['shots']}-shot, over {report['episodes']} episodes")
        rows = [
            [name, *(percent(method["classes"][name][kind]) for method in methods.values())]
            for name in next(iter(methods.values()))["classes"]
        ]
        lines += _table([["", *methods], *rows, ["Mean", *(percent(m["mean"][kind]) for m in methods.values())]])
    return [*lines, "In brackets: 95% intervals from resampling the queries' patients."]


def describe_model(report: dict[str, Any]) -> list[str]:
    kinds = ("auroc", "sensitivity", "specificity", "precision")
    header = ["", "films", "AUROC", "sensitivity", "specificity", f"precision at {report['prevalence']:.1%}"]
    rows = [[name, str(row["films"]), *(percent(row[k]) for k in kinds)] for name, row in report["classes"].items()]
    return [
        f"{report['films']} films, of which {report['rejected']} were rejected. Each class against the rest, in %:",
        *_table([header, *rows]),
        "In brackets: 95% intervals from resampling patients. The data must hold no patient who was enrolled.",
    ]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]
