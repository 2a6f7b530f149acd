"""Measures the starter model for its card. Prints JSON.

python -m benchmarks.starter CAMUS_TABLE OTHER_TABLE... [--model DIR] [--against DIR]
"""

import argparse
import json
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
from edge_infer.data.labels import LabelledFile, read_labels

NOT_CARDIAC = ("LUNG", "FETAL_HEAD")
FPS = 30
SPLICED_CLIPS = 50
TIMED_ROUNDS = 10
# By name, a change and how often it is drawn for each still.
DISPLAYS = {
    "pasted": (screens.paste, 3),
    "restyled": (screens.restyle, 1),
    "mirrored": (lambda scan, _: scan[:, ::-1], 1),
    "apex_down": (lambda scan, _: scan[::-1], 1),
    "colour_doppler": (screens.colour_doppler, 1),
    "spectral_doppler": (screens.spectral_doppler, 1),
    "m_mode": (screens.m_mode, 1),
}
LAYOUTS = {
    "pasted_and_grabbed": (lambda scan, rng: screens.through_grabber(screens.paste(scan, rng), rng), 3),
    "several": (lambda scan, rng: screens.several([scan], rng), 1),
    "probe_in_air": (screens.probe_in_air, 1),
}


def count(model: ViewClassifier, files: list[LabelledFile]) -> dict[str, Counter[str]]:
    """By label: the files, those whose nearest view is right, and what they were shown as."""
    counts = defaultdict(Counter)
    for file in files:
        result = model.classify(file.path)
        counts[file.label].update({"files": 1, "nearest_right": int(result.best_view == file.label), result.word: 1})
    return counts


def count_mirrored(model: ViewClassifier, files: list[LabelledFile]) -> dict[str, Counter[str]]:
    """By label: what each file's first frame is shown as, once it is mirrored."""
    counts = defaultdict(Counter)
    for file in files:
        mirrored = next(iter(open_video(file.path))).image[:, ::-1]
        counts[file.label].update({"files": 1, model.predict(mirrored).word: 1})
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
    views = sorted({file.label for file in known})
    pools = {view: [file for file in known if file.label == view] for view in views} | {None: unknown}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(SPLICED_CLIPS):
            truth = [*rng.permutation(views), None, rng.choice(views)]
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


def redraw(model: ViewClassifier, files: list[LabelledFile], changes: dict) -> dict[str, Counter[str]]:
    """Each still under each change that training never draws, against its own label and its clean decision."""
    rng, counts = np.random.default_rng(0), defaultdict(Counter)
    for file in files:
        scan = next(iter(open_video(file.path))).image
        clean = model.predict(scan).view
        for name, (change, repeats) in changes.items():
            for view in (model.predict(change(scan, rng)).view for _ in range(repeats)):
                outcome = "rejected" if view is None else "right_view" if view == file.label else "wrong_view"
                counts[name].update({"frames": 1, "same_decision": int(view == clean), outcome: 1})
    return counts


def time_live_frames(models: list[ViewClassifier], clip: Path) -> list[float]:
    """Each model's median ms for a 720 x 540 frame of a stream, with the models taking turns."""
    frames = [cv2.resize(frame.image, (720, 540)) for frame in open_video(clip)] * 4
    latencies_ms = [[] for _ in models]
    for _ in range(TIMED_ROUNDS):
        for model, found in zip(models, latencies_ms, strict=True):
            found += [result.latency_ms for result in model.stream(frames)]
    return [round(float(np.median(found)), 2) for found in latencies_ms]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("camus", type=Path)
    parser.add_argument("tables", type=Path, nargs="+", help="of other scanners, each named after its folder")
    parser.add_argument("--model", type=Path, help="in place of the starter")
    parser.add_argument("--against", type=Path, help="a model to time beside it")
    options = parser.parse_args()
    test = [file for file in read_labels(options.camus) if file.split == "test"]
    elsewhere = {table.parent.name: read_labels(table) for table in options.tables}
    not_cardiac = [file for files in elsewhere.values() for file in files if file.label in NOT_CARDIAC]
    with ViewClassifier.load(options.model) as model:
        report = {
            "model": model.manifest.files,
            "camus_test": count(model, test),
            "other_scanners": {name: count(model, files) for name, files in elsewhere.items()},
            "other_scanners_mirrored": {name: count_mirrored(model, files) for name, files in elsewhere.items()},
            "camus_test_redrawn": redraw(model, test, DISPLAYS) | redraw(model, test, LAYOUTS),
            "splices": follow_splices(model, test, not_cardiac),
        }
        if options.against:
            with ViewClassifier.load(options.against) as other:
                ours_ms, theirs_ms = time_live_frames([model, other], get_path("ybr_color"))
            report["live_frame"] = {"backend": model.backend, "median_ms": ours_ms, "against_median_ms": theirs_ms}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
