"""Measures what `calibrate` promises, over many splits of patients into a site and newcomers. Prints JSON.

python -m benchmarks.calibration CAMUS_TABLE

The site is CAMUS without its test patients, through filters that the starter never saw.
"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks import screens
from edge_infer import open_video
from edge_infer.backends import load_backend
from edge_infer.data.labels import read_labels
from edge_infer.fitting.features import Features
from edge_infer.fitting.site import fit_site
from edge_infer.fitting.threshold import promised_rate
from edge_infer.model_folder import ModelFolder
from edge_infer.preprocess import prepare
from edge_infer.scorers import REJECTED

RATE, SPLITS, NEWCOMERS = 0.05, 200, 100


def main(table: Path) -> None:
    model, rng = ModelFolder.open(None), np.random.default_rng(0)
    files, manifest = [file for file in read_labels(table) if file.split != "test"], model.manifest
    backend = load_backend(model.network(features=True), threads=1)
    scans = (screens.restyle(next(iter(open_video(file.path))).image, rng) for file in files)
    frames = Features(
        np.concatenate(
            [backend.infer(prepare(s, manifest.preprocessing.size_px).pixels[None])["embedding"] for s in scans]
        ),
        np.array([manifest.classes.index(file.label) for file in files]),
        np.unique([file.patient for file in files], return_inverse=True)[1],
    )
    base, report = model.head.scorer, {}
    for count in (20, 200):
        rates = []
        for _ in range(SPLITS):
            order = rng.permutation(frames.patients.max() + 1)
            site, new = (frames.rows(np.isin(frames.patients, part)) for part in (order[:count], order[-NEWCOMERS:]))
            fitted = fit_site(base, manifest.scorer, site, manifest.classes, RATE)
            decisions = fitted.rule.decide(fitted.scorer.distances(new.values), manifest.classes)
            rates.append((decisions == REJECTED).mean())
        report[count] = {
            "promised": round(promised_rate(count, RATE), 4),
            "mean": round(np.mean(rates), 4),
            "10th_and_90th_percentile": np.percentile(rates, (10, 90)).round(4).tolist(),
        }
    print(json.dumps({"model": manifest.files, "splits": SPLITS, "site_patients": report}, indent=2))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
