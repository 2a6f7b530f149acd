"""An evaluation's figures as tables of text, for the terminal and the page alike."""

from typing import Any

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
        tables[f"Each view, by {name}"] = [["", f"{name}s", "accepted", "right view"]] + [
            [
                view + " (unknown)" * (not row["known"]),
                str(row["count"]),
                *map(percent, (row["accepted"], row["accuracy"])),
            ]
            for view, row in level["by_view"].items()
        ]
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
