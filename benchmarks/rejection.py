"""Compares recipes and scorers on data that training never drew. Prints a JSON line for each checkpoint.

python -m benchmarks.rejection CAMUS_TABLE OTHER_SCANNERS_TABLE CHECKPOINT...

The known frames are CAMUS's validation patients, or its test patients where a view was left out of training.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from pydicom.examples import get_path

from benchmarks import screens
from benchmarks.starter import NOT_CARDIAC
from edge_infer import open_video
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.data.labels import LabelledFile, read_labels
from edge_infer.fitting.ranking import auroc
from edge_infer.preprocess import prepare
from edge_infer.training.evaluation.views import fit_scorers
from edge_infer.training.views.checkpoint import ViewCheckpoint

FRAMES_PER_CLIP = 10


def scans(files: list[LabelledFile]) -> list[tuple[np.ndarray, str]]:
    """Evenly spaced frames, each cropped to its scan."""
    found = []
    for file in files:
        frames = list(open_video(file.path))
        for at in np.unique(np.linspace(0, len(frames) - 1, FRAMES_PER_CLIP).astype(int)):
            found.append(
                (prepare(frames[at].image, 224, frames[at].region).area.box.crop(frames[at].image), file.label)
            )
    return found


def separate(known: np.ndarray, unknown: np.ndarray) -> float:
    scores = np.r_[known.min(axis=1), unknown.min(axis=1)]
    return round(auroc(np.arange(len(scores)) >= len(known), scores, np.ones(len(scores))), 3)


def compare(folder: Path, camus: list[LabelledFile], cardiac: list[LabelledFile]) -> dict[str, object]:
    trained, rng = ViewCheckpoint.read(folder), np.random.default_rng(0)
    fitted, scorers = fit_scorers(folder)
    session, size = OnnxSession(fitted.model.backbone, 1), trained.recipe.size_px
    left_out = {file.label for file in camus} - set(trained.classes)
    own = scans([file for file in camus if file.split == ("test" if left_out else "val")])
    sets = {"own": own, "restyled": [(screens.restyle(s, rng), label) for s, label in 2 * own], "other": scans(cardiac)}
    features = {
        name: np.concatenate([session(prepare(scan, size).pixels[None, None]) for scan, _ in members])
        for name, members in sets.items()
    }
    labels = {name: np.array([label for _, label in members]) for name, members in sets.items()}
    known = {name: np.isin(labels[name], trained.classes) for name in sets}
    figures = {}
    for scorer_name, scorer in scorers.items():
        distances = {name: scorer.distances(features[name]) for name in sets}
        inside, outside = ({name: distances[name][known[name] == side] for name in sets} for side in (True, False))
        right = {n: np.array(trained.classes)[inside[n].argmin(axis=1)] == labels[n][known[n]] for n in sets}
        figures[scorer_name] = {
            "accuracy": round(right["own"].mean(), 3),
            "accuracy_restyled": round(right["restyled"].mean(), 3),
            "auroc_restyled_against_other_cardiac": separate(inside["restyled"], outside["other"]),
            "auroc_within_other_scanners": separate(inside["other"], outside["other"]),
            "auroc_left_out_view": separate(inside["own"], outside["own"]) if left_out else None,
        }
    return {"name": folder.name, "recipe": asdict(trained.recipe), "scorers": figures}


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    camus, others = (read_labels(Path(table)) for table in sys.argv[1:3])
    cardiac = [file for file in others if file.label not in NOT_CARDIAC] + [LabelledFile(get_path("ybr_color"), "A4C")]
    for checkpoint in sys.argv[3:]:
        print(json.dumps(compare(Path(checkpoint), camus, cardiac)), flush=True)
