"""Measures the starter model for its card. Prints JSON.

python -m benchmarks.starter CAMUS_TABLE OTHER_SCANNERS_TABLE
"""

import json
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from pydicom.examples import get_path

from benchmarks import screens
from edge_infer import ViewClassifier, open_video
from edge_infer.fitting.ranking import auroc
from edge_infer.labels import LabelledFile, read_labels

NOT_CARDIAC = ("LUNG", "FETAL_HEAD")
FPS = 30
SPLICED_CLIPS = 50


def count(model: ViewClassifier, files: list[LabelledFile]) -> dict[str, Counter[str]]:
    counts = defaultdict(Counter)
    for file in files:
        result = model.classify(file.path)
        counts[file.label].update(files=1, accepted=int(result.accepted), unsure=int(result.reason == "unsure"))
        if file.label in model.classes:
            counts[file.label].update(right_view=int(result.best_view == file.label))
            counts[file.label].update(accepted_as_wrong_view=int(result.view not in (None, file.label)))
    return counts


def splice(files: list[LabelledFile], path: Path) -> Path:
    """A 720 x 540 H.264 clip with two seconds of each file, looped where it is shorter."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 720, 540
        for file in files:
            images = [cv2.resize(frame.image, (720, 540)) for frame in islice(open_video(file.path), 2 * FPS)]
            for index in range(2 * FPS):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(images[index % len(images)], format="gray")))
        container.mux(stream.encode(None))
    return path


def follow_splices(model: ViewClassifier, known: list[LabelledFile], unknown: list[LabelledFile]) -> dict[str, float]:
    """Clips of A2C, A4C, an unknown file and A2C or A4C again, drawn at random whatever the model makes of them."""
    rng, outcomes, lags_s = np.random.default_rng(0), Counter(), []
    pools = {view: [file for file in known if file.label == view] for view in model.classes} | {None: unknown}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(SPLICED_CLIPS):
            truth = [*rng.permutation(model.classes), None, rng.choice(model.classes)]
            clip = splice([rng.choice(pools[view]) for view in truth], Path(scratch, "spliced.mp4"))
            shown = [result.view for result in model.stream(open_video(clip))]
            for number in range(1, len(truth)):
                part = shown[number * 2 * FPS : (number + 1) * 2 * FPS]
                before = {truth[number - 1], shown[number * 2 * FPS - 1], None}
                settled = max((at + 1 for at, view in enumerate(part) if view != truth[number]), default=0)
                if settled <= FPS / 2 and set(part[:settled]) <= before | {truth[number]}:
                    outcomes["followed_and_held"] += 1
                    lags_s.append(settled / FPS)
                else:
                    wrong = set(part[FPS // 2 :]) - {truth[number], None} or set(part) - before - {truth[number]}
                    outcomes["showed_a_wrong_view" if wrong else "showed_unknown"] += 1
    return {"splices": outcomes.total(), **outcomes, "longest_lag_s": round(max(lags_s), 2)}


def rank_cardiac(model: ViewClassifier, files: list[LabelledFile]) -> dict[str, object]:
    """By clip: A2C and A4C against the other cardiac views."""
    cardiac = [file for file in files if file.label not in NOT_CARDIAC]
    unknown = np.array([file.label not in model.classes for file in cardiac])
    ratios = np.array([model.classify(file.path).score / model.threshold for file in cardiac]).round(2)
    return {
        "auroc": round(auroc(unknown, ratios, np.ones(len(ratios))), 3),
        "known_in_thresholds": sorted(ratios[~unknown].tolist()),
        "unknown_in_thresholds": sorted(ratios[unknown].tolist()),
    }


def redraw(model: ViewClassifier, files: list[LabelledFile]) -> dict[str, Counter[str]]:
    """Each still under each change that training never draws, against its own label and its clean decision."""
    changes = {
        "pasted": (screens.paste, 3),
        "restyled": (screens.restyle, 1),
        "mirrored": (lambda scan, _: scan[:, ::-1], 1),
        "apex_down": (lambda scan, _: scan[::-1], 1),
        "colour_doppler": (screens.colour_doppler, 1),
        "spectral_doppler": (screens.spectral_doppler, 1),
        "m_mode": (screens.m_mode, 1),
    }
    rng, counts = np.random.default_rng(0), defaultdict(Counter)
    for file in files:
        scan = next(iter(open_video(file.path))).image
        clean = model.predict(scan).view
        for name, (change, repeats) in changes.items():
            for view in (model.predict(change(scan, rng)).view for _ in range(repeats)):
                outcome = "rejected" if view is None else "right_view" if view == file.label else "wrong_view"
                counts[name].update({"frames": 1, "same_decision": int(view == clean), outcome: 1})
    return counts


def main(camus: Path, others: Path) -> None:
    test = [file for file in read_labels(camus) if file.split == "test"]
    elsewhere, cine = read_labels(others), LabelledFile(get_path("ybr_color"), "A4C")
    with ViewClassifier.load() as model:
        report = {
            "model": model.manifest.files,
            "camus_test": count(model, test),
            "other_scanners": count(model, elsewhere),
            "pydicom_cine": count(model, [cine]),
            "cardiac_clips": rank_cardiac(model, [*elsewhere, cine]),
            "camus_test_redrawn": redraw(model, test),
            "splices": follow_splices(model, test, [file for file in elsewhere if file.label not in model.classes]),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
