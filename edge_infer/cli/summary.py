"""Results in words."""

from collections import Counter

from edge_infer.views.results import ClipResult
from edge_infer.xray.results import XrayResult

_MOST_SEGMENTS = 12
_REASONS = {
    "unknown_view": "unlike every known view",
    "unsure": "a known view, either {} or {}",
    "not_wanted": "it is {}, which --only leaves out",
    "blank": "blank",
    "not_a_chest_xray": "unlike a frontal chest X-ray",
    "other_modality": "its header names another modality",
    "negative": "a negative, or not upright",
    "other_body_part": "its header names another body part",
    "not_frontal": "its header names a lateral view",
    "unsettled": "no one view fills most of it",
    "incomplete": "incomplete",
}


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_clip(result: ClipResult, name: str) -> list[str]:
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


def describe_film(result: XrayResult, threshold: float) -> str:
    if result.label is None:
        detail = f"rejected ({_REASONS[str(result.reason)]}"
    else:
        shares = f"probability {result.probabilities[result.label]:.2f}, {result.agreement:.0%} of subspaces agree"
        detail = f"{result.label} ({shares}"
    return f"{result.source}: {detail}; score {result.score:.0f}, threshold {threshold:.0f})"


def describe_totals(words: Counter[str], failures: int, frames: int, elapsed_s: float, chest: bool) -> str:
    counts = [f"{count} {word}" for word, count in words.most_common()]
    if failures:
        counts.append(f"{failures} unreadable{'' if chest else ' or incomplete'}")
    found = ", ".join(counts) or f"no {'X-ray' if chest else 'ultrasound'} was found"
    work = f" {plural(frames, 'film' if chest else 'frame')} in {elapsed_s:.1f} s, {frames / elapsed_s:.0f} a second."
    return f"{plural(words.total() + failures, 'file')}: {found}.{work * bool(frames)}"
