"""An unknown view, a known view that is unsure, and scores that drift."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edge_infer import ViewClassifier
from edge_infer.backends import Backend
from edge_infer.model_folder import ModelFolder
from edge_infer.outputs.summary import describe_clip
from edge_infer.scorers import DecisionRule
from edge_infer.views.drift import DriftMonitor
from tests.support.scans import cli, scan, scans, write_video


class Fixed(Backend):
    """A backend that gives the distances that it is told to."""

    name, lanes = "fixed", 1

    def __init__(self, distances):
        self.distances = distances

    def infer(self, _):
        return {"distances": np.array([self.distances], np.float32)}


def classifier(model_path, distances, **settings):
    folder = ModelFolder.open(model_path)
    scorer = replace(folder.manifest.scorer, threshold=100, temperature=5, **settings)
    manifest = replace(folder.manifest, classes=["a", "b", "c"], scorer=scorer)
    return ViewClassifier(
        replace(folder, manifest=manifest, score_quantiles=np.linspace(20, 104, 101)), Fixed(distances)
    )


@pytest.mark.parametrize(
    ("distances", "view", "reason", "second"),
    [
        ([50, 60, 90], "a", None, None),
        ([53, 90, 50], None, "unsure", "a"),
        ([150, 151, 200], None, "unknown_view", None),
    ],
)
def test_the_two_kinds_of_doubt(model_path, tmp_path, distances, view, reason, second):
    model = classifier(model_path, distances)
    clip = model.classify(write_video(tmp_path / "clip.avi", scans(count=5)))
    for result in (model.predict(scan()), *model.stream(scans(count=3)), clip):
        assert (result.view, result.reason, result.second_view) == (view, reason, second)
    assert ("unsure (a known view, either c or a;" in describe_clip(clip, "clip", None)[0]) == (reason == "unsure")


@pytest.mark.parametrize(
    ("settings", "score", "view"), [({}, 150, "a"), ({}, 210, None), ({"borderline": 1.1}, 115, None)]
)
def test_smoothing_carries_only_a_borderline_frame(model_path, settings, score, view):
    model = classifier(model_path, [50, 400, 400], **settings)
    results = model.stream(scan() for _ in range(11))
    assert [next(results).view for _ in range(10)] == ["a"] * 10
    model.engine.distances = [score, 400, 400]
    assert next(results).view == view


def test_each_view_is_held_to_its_own_threshold(model_path):
    results = [
        classifier(model_path, row, thresholds={"b": 40}).predict(scan()) for row in ([50, 90, 90], [90, 50, 90])
    ]
    assert [(result.accepted, result.threshold) for result in results] == [(True, 100), (False, 40)]


def test_streams_feed_the_monitor_and_single_frames_do_not(model_path):
    model = classifier(model_path, [95, 200, 200])
    for _ in range(10):
        model.predict(scan())
    assert model.drift is None
    list(model.stream(scans(count=9), fps=0.1))
    assert (model.drift.kind, "edge-infer calibrate" in str(model.drift)) == ("high_scores", True)
    model.monitor.clear()
    assert model.drift is None


@pytest.mark.parametrize(
    ("shift", "unknown_share", "least", "most"), [(0, 0, 0, 1), (0, 0.6, 0, 1), (1.3, 0.3, 70, 100)]
)
def test_drift_is_told_from_an_examination_full_of_other_views(model_path, shift, unknown_share, least, most):
    rng, alarms, example = np.random.default_rng(0), 0, classifier(model_path, [50, 90, 90]).predict(scan())
    folder = ModelFolder.open(model_path).with_manifest(scorer=DecisionRule(1.645, 1.0))
    for _ in range(100):
        monitor = DriftMonitor(replace(folder, score_quantiles=np.percentile(rng.normal(size=5000), range(101))))
        for score in rng.normal(shift, size=50) + 9 * (rng.random(50) < unknown_share):
            monitor.add(replace(example, score=score, reason="unknown_view" if score > 1.645 else None))
        alarms += monitor.check() is not None
    assert least <= alarms <= most


def test_the_summary_suggests_calibrate_only_after_drift(model_path, tmp_path):
    for folder, pictures in (("same", scans(count=12)), ("shifted", [picture[::-1] for picture in scans(count=12)])):
        (tmp_path / folder).mkdir()
        for at, picture in enumerate(pictures):
            Image.fromarray(picture).save(tmp_path / folder / f"{at}.png")
        done = cli("run", tmp_path / folder, "--model", model_path, "--json")
        drifted = json.loads(done.stdout.splitlines()[-1])["drift"]
        assert drifted == ("edge-infer calibrate" in done.stderr) == (folder == "shifted")
