"""Wrote the folder `format-1`. It runs with release 0.1.0 (commit df8b04b) installed, in an empty folder."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from edge_infer import ViewClassifier, XrayClassifier
from edge_infer.export.views import export_views
from edge_infer.export.xray import export_xray
from edge_infer.progress import Progress
from edge_infer.synthetic import FOUR_CHAMBERS, TWO_CHAMBERS, draw_film, draw_scan
from edge_infer.training.fewshot.train import train_fewshot
from edge_infer.training.recipe import FewShotRecipe, Recipe
from edge_infer.training.views import train_views
from edge_infer.views.calibrate import calibrate_views
from edge_infer.xray.enroll import enroll

rng = np.random.default_rng(0)


def save(folder, pictures):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(f"{folder}/{number}.png")


def scans(chambers, count):
    return [draw_scan(chambers, rng, 80, 96, rng.uniform(0, 0.25)) for _ in range(count)]


def films(count, **finding):
    return [draw_film(rng, 64, **finding) for _ in range(count)]


class StopAfterAnEpoch(Progress):
    def note(self, message):
        if message.startswith("Epoch 1/"):
            raise KeyboardInterrupt


save("scans/four", scans(FOUR_CHAMBERS, 12))
save("scans/two", scans(TWO_CHAMBERS, 12))
save("films/clear", films(20))
save("films/fluid", films(20, fluid=0.35))
save("new-scans", [*scans(FOUR_CHAMBERS, 4), *scans(TWO_CHAMBERS, 4), *scans((), 2), *films(1)])
save("new-films", [*films(4), *films(4, fluid=0.35), *scans((), 1)])

small = {"backbone": "test_efficientnet", "pretrained": False, "size_px": 48, "learning_rate": 0.004}
train_views("scans", "view-checkpoint", Recipe(**small, epochs=150, batch_size=8))
with suppress(KeyboardInterrupt):
    train_views("scans", "stopped-checkpoint", Recipe(**small, epochs=2, batch_size=8), progress=StopAfterAnEpoch())
export_views("view-checkpoint", "view-model", half_weights=True)
calibrate_views("scans", "site-model", "view-model")

head = {"features": 32, "subspaces": 3, "hidden": 16, "embedding": 8, "ways": 2, "shots": 2, "queries": 2}
train_fewshot("films", "xray-checkpoint", FewShotRecipe(**small, **head, epochs=1, episodes=60))
export_xray("xray-checkpoint", "xray-base", half_weights=True)
enroll("films", "xray-model", "xray-base")
shutil.rmtree("xray-base")

expected = {}
for name in ("view-model", "site-model"):
    with ViewClassifier.load(name, "onnxruntime") as model:
        results = [model.classify(path) for path in sorted(Path("new-scans").iterdir())]
    expected[name] = [[result.view, result.reason, result.score] for result in results]
with XrayClassifier.load("xray-model", "onnxruntime") as model:
    results = model.predict_batch(sorted(Path("new-films").iterdir()))
expected["xray-model"] = [[result.label, result.reason, result.score] for result in results]
expected["probabilities"] = [result.probabilities["fluid"] for result in results]
Path("expected.json").write_text(json.dumps(expected) + "\n")
