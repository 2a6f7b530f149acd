"""Results in words."""

from collections.abc import Callable
from typing import Any, NamedTuple

from edge_infer.model_folder import Manifest
from edge_infer.system.text import plural
from edge_infer.views.results import ClipResult
from edge_infer.xray.results import XrayResult

_MOST_SEGMENTS = 12
_REASONS = {
    "unknown_view": "unlike every known view",
    "unsure": "a known view, either {} or {}",
    "not_wanted": "it is {}, which --only leaves out",
    "blank": "blank",
    "several_scans": "several scans on one screen, of which --crop picks one",
    "not_a_chest_xray": "unlike a frontal chest X-ray",
    "other_modality": "its header names another modality",
    "negative": "a negative, or not upright",
    "other_body_part": "its header names another body part",
    "not_frontal": "its header names a lateral view",
    "unsettled": "no one view fills most of it",
    "incomplete": "incomplete",
}


class Summary(NamedTuple):
    """How a task's runs are put in words."""

    modality: str
    picture: str
    failed: str
    describe_model: Callable[[Manifest], str]
    describe_result: Callable[[Any, str, Manifest], list[str]]  # with the name to show


def describe_view_model(manifest: Manifest) -> str:
    about = manifest.notice or f"This model knows {', '.join(manifest.classes)}."
    return f"{about} Not a cleared medical device."


def describe_xray_model(manifest: Manifest) -> str:
    about = f"Each chest X-ray gets one of {', '.join(manifest.classes)}. Not a cleared medical device."
    return f"{manifest.notice or ''} {about}".strip()


def describe_clip(result: ClipResult, name: str, manifest: Manifest) -> list[str]:
    """A line for the verdict, and one for each segment if the label changed."""
    detail = _REASONS[result.reason] if result.reason else f"confidence {result.confidence:.2f}"
    detail = detail.format(result.best_view, result.second_view)
    figures = f"score {result.score:.0f}, threshold {result.threshold:.0f}, {plural(result.frames, 'frame')}"
    lines = [f"{name}: {result.word} ({detail}; {figures})"]
    if len(result.segments) > 1:
        for part in result.segments[:_MOST_SEGMENTS]:
            lines.append(f"  {part.start_s:7.2f} to {part.end_s:7.2f} s  {part.view or 'unknown'}")
        if (left := len(result.segments) - _MOST_SEGMENTS) > 0:
            lines.append(f"  and {plural(left, 'more segment')}; --json lists them all")
    return lines


def describe_film(result: XrayResult, name: str, manifest: Manifest) -> list[str]:
    if result.label is None:
        detail = f"rejected ({_REASONS[str(result.reason)]}"
    else:
        shares = f"probability {result.probabilities[result.label]:.2f}, {result.agreement:.0%} of subspaces agree"
        detail = f"{result.label} ({shares}"
    return [f"{name}: {detail}; score {result.score:.0f}, threshold {manifest.scorer.threshold:.0f})"]
