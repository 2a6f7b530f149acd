"""An evaluation as one HTML page. It names no file and no patient."""

from collections import Counter
from typing import Any

import numpy as np

from edge_infer.arrays import Flags, Floats
from edge_infer.fitting.ranking import Ranking
from edge_infer.model_folder import ModelFolder, ViewHead
from edge_infer.outputs import page
from edge_infer.outputs.chart import Series, chart
from edge_infer.outputs.figures import view_tables
from edge_infer.training.evaluation.predictions import EvaluationRun

_BINS = 40
_MOST_POINTS = 600  # of a class, or of a curve


def report_page(figures: dict[str, Any], run: EvaluationRun, model: ModelFolder[ViewHead]) -> str:
    known = np.array([sample.label in figures["views"] for sample in run.samples])
    tables = [page.heading(title) + page.table(rows) for title, rows in view_tables(figures).items()]
    about = (
        f"The model knows {', '.join(figures['views'])}, and every other label counts as an unknown view. Frames are "
        "unsmoothed, and clips are judged as in a run. In brackets: 95% intervals from resampling patients."
    )
    charts = [_densities(run, known, model), _roc(run, known), _projection(run, model)]
    return page.page("View rejection", [page.paragraph(about), tables[0], page.heading("Scores"), *charts, *tables[1:]])


def _densities(run: EvaluationRun, known: Flags, model: ModelFolder[ViewHead]) -> str:
    """On a logarithmic axis, since unknown views can lie a hundred thresholds away."""
    rule, frames = model.manifest.scorer, run.frames
    limits = np.array([rule.threshold_of(view) for view in model.manifest.classes])[frames.nearest]
    heights = np.log10(((frames.scores - rule.floor) / (limits - rule.floor)).clip(1e-3, 1e3))
    edges, series = np.histogram_bin_edges(np.r_[heights, 0], _BINS), []
    for name, rows in (("known views", known[frames.files]), ("unknown views", ~known[frames.files])):
        if rows.any():
            density = np.histogram(heights[rows], edges, density=True)[0]
            series.append(Series(name, edges.repeat(2), np.r_[0, density.repeat(2), 0]))
    tallest = max(one.y.max() for one in series)
    series.append(Series("threshold", np.zeros(2), np.array([0, tallest]), "dashed", "#888888"))
    return page.figure(chart(series, "log10 of score over threshold", "density"), "Scores of frames.")


def _roc(run: EvaluationRun, known: Flags) -> str:
    if known.all() or not known.any():
        return page.paragraph("There is no ROC curve, since that takes both known and unknown views.")
    series = []
    for name, rows in (("frames", run.frames), ("clips", run.clips)):
        true, false = Ranking(known[rows.files], -rows.scores).curve(np.ones(len(rows.files)))
        series.append(Series(name, _thinned(false / false[-1]), _thinned(true / true[-1])))
    return page.figure(chart(series, "unknown views accepted", "known views accepted"), "ROC, as the threshold rises.")


def _projection(run: EvaluationRun, model: ModelFolder[ViewHead]) -> str:
    """The paper's plane runs through three classes' weights. A model folder has no classifier, so means stand in."""
    labels = np.array([sample.label for sample in run.samples])[run.feature_files]
    classes, rows = model.manifest.classes, model.head.scorer.variant.rows(run.features)
    finite = np.isfinite(rows).all(axis=1)
    labels, rows = np.where(np.isin(labels, classes), labels, "unknown views")[finite], rows[finite]
    counts = Counter(labels.tolist())
    if len(rows) < 3:
        return ""
    three = sorted(counts, key=lambda label: (label not in classes, -counts[label]))[:3]
    means = np.stack([rows[labels == label].mean(axis=0) for label in three])
    spread = np.linalg.svd(_thinned(rows) - rows.mean(axis=0), full_matrices=False)[2][:2]
    plane = np.linalg.qr(np.vstack([means[1:] - means[0], spread])[:2].T)[0]
    shown = [name for name in (*three, "unknown views") if name in counts]
    points = {name: (_thinned(rows[labels == name]) - means.mean(axis=0)) @ plane for name in shown}
    series = [Series(name, xy[:, 0], xy[:, 1], "points") for name, xy in points.items()]
    caption = f"Features on the plane through the means of {', '.join(three)}"
    return page.figure(chart(series, "", ""), caption + (" and along their widest spread." if len(three) < 3 else "."))


def _thinned(values: Floats) -> Floats:
    return np.asarray(values[np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).round().astype(int))])
