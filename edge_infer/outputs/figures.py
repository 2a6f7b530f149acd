"""An evaluation's figures as tables of text, for the terminal and the page alike."""

from typing import Any

from edge_infer.system.text import text_table

_MEASURES = {
    "accuracy": "accuracy on known views",
    "accepted_right": "known views accepted, as the right view",
    "accepted_wrong": "known views accepted, as a wrong view",
    "unknown_accepted": "unknown views accepted",
    "auroc": "AUROC",
    "aupr_in": "AUPR-In",
    "aupr_out": "AUPR-Out",
    "fpr_at_95_tpr": "FPR at 95% TPR",
    "precision_at_95_tpr": "precision at 95% TPR",
    "f1_at_95_tpr": "F1 at 95% TPR",
}
_BY_SOURCE = ("accuracy", "accepted_right", "unknown_accepted", "auroc")
_BY_SCORER = ("accuracy", "auroc", "aupr_in", "aupr_out", "fpr_at_95_tpr", "f1_at_95_tpr")


def percent(figure: dict[str, float | None]) -> str:
    value, low, high = (100 * (figure[key] or 0) for key in ("value", "low", "high"))
    return "none" if figure["value"] is None else f"{value:.1f} ({low:.1f} to {high:.1f})"


def view_tables(figures: dict[str, Any]) -> dict[str, list[list[str]]]:
    """By title, rows under a header. With stills alone, frames and clips are the same, and only clips are shown."""
    frames, clips = figures["frames"], figures["clips"]
    levels = {"frame": frames, "clip": clips} if frames["count"] > clips["count"] else {"clip": clips}
    overall = [[title, *(percent(level[key]) for level in levels.values())] for key, title in _MEASURES.items()]
    about = f"{clips['count']} files of {figures['patients']} patients, scored by {figures['scorer']}, in %"
    tables = {about: [["", *(f"by {name}" for name in levels)], *overall]}
    for name, level in levels.items():
        rows = [["", f"{name}s", "accepted", "right view"]]
        for view, row in level["by_view"].items():
            label = view if row["known"] else f"{view} (unknown)"
            rows.append([label, str(row["count"]), percent(row["accepted"]), percent(row["accuracy"])])
        tables[f"Each view, by {name}"] = rows
        if len(level["by_source"]) > 1:
            tables[f"Each source, by {name}"] = _compare(level["by_source"], _BY_SOURCE)
        decisions = level["confusion"]["decisions"]
        tables[f"Decisions, in {name}s"] = [["", *decisions]] + [
            [view, *map(str, counts)] for view, counts in level["confusion"]["counts"].items()
        ]
    if figures.get("folds"):
        tables["Each fold, by frame"] = _compare(figures["folds"], _BY_SOURCE)
    if figures.get("scorers"):
        tables["Each scorer, by frame"] = _compare(figures["scorers"], _BY_SCORER)
    return tables


def _compare(groups: dict[str, Any], keys: tuple[str, ...]) -> list[list[str]]:
    rows = [[name, *(percent(group[key]) for key in keys)] for name, group in groups.items()]
    return [["", *(_MEASURES[key] for key in keys)], *rows]


def describe_views(figures: dict[str, Any]) -> list[str]:
    lines = []
    for title, rows in view_tables(figures).items():
        lines += [title, *text_table(rows)]
    return [*lines, "In brackets: 95% intervals from resampling patients."]


def describe_episodes(report: dict[str, Any]) -> list[str]:
    methods, lines = report["methods"], []
    for kind, title in (("accuracy", "Accuracy"), ("f1", "F1")):
        lines.append(f"{title} in %, {report['ways']}-way {report['shots']}-shot, over {report['episodes']} episodes")
        rows = [
            [name, *(percent(method["classes"][name][kind]) for method in methods.values())]
            for name in next(iter(methods.values()))["classes"]
        ]
        lines += text_table([["", *methods], *rows, ["Mean", *(percent(m["mean"][kind]) for m in methods.values())]])
    return [*lines, "In brackets: 95% intervals from resampling the queries' patients."]


def describe_findings(report: dict[str, Any]) -> list[str]:
    kinds = ("auroc", "sensitivity", "specificity", "precision")
    header = ["", "films", "AUROC", "sensitivity", "specificity", f"precision at {report['prevalence']:.1%}"]
    rows = [[name, str(row["films"]), *(percent(row[k]) for k in kinds)] for name, row in report["classes"].items()]
    return [
        f"{report['films']} films, of which {report['rejected']} were rejected. Each class against the rest, in %:",
        *text_table([header, *rows]),
        "In brackets: 95% intervals from resampling patients. The data must hold no patient who was enrolled.",
    ]
