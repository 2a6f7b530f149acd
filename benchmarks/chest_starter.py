"""Measures a base chest model that was trained on Group 1, for its card. Prints JSON.

python benchmarks/chest_starter.py NIH_TABLE FULL_SIZE_FOLDER ULTRASOUND_TABLE... [--model DIR] [--split val]
"""

import argparse
import csv
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from pydicom.examples import get_path

from edge_infer import XrayClassifier
from edge_infer.data.labels import read_labels
from edge_infer.data.samples import Sample
from edge_infer.model_folder import ModelFolder, XrayHead
from edge_infer.progress import SILENT
from edge_infer.sources.films import read_film
from edge_infer.training.fewshot.data import read_films
from edge_infer.training.recipe import FewShotRecipe
from edge_infer.xray.enroll import enroll

ENROLMENTS = 20


def five_shot(samples: list[Sample], labels: dict[Path, str], base: Path | None, out: Path) -> dict:
    """Balanced accuracy on the other patients, over enrolments of five patients for each class."""
    rng, classes, accuracies = np.random.default_rng(0), sorted(set(labels.values())), []
    for _ in range(ENROLMENTS):
        support = {}
        for name in classes:
            films = {s.patient: s.path for s in rng.permutation(samples) if labels[s.path] == name}
            support |= dict([(patient, path) for patient, path in films.items() if patient not in support][:5])
        with (table := out.with_suffix(".csv")).open("w", newline="") as file:
            csv.writer(file).writerows(
                [("path", "label"), *((path.absolute(), labels[path]) for path in support.values())]
            )
        enroll(table, out, base, force=True)
        queries, right = [s.path for s in samples if s.patient not in support], defaultdict(list)
        with XrayClassifier.load(out) as model:
            for path, result in zip(queries, model.stream(queries), strict=True):
                right[labels[path]].append(result.best_label == labels[path])
        accuracies.append(np.mean([np.mean(marks) for marks in right.values()]))
    figures = {"mean": np.mean(accuracies), "lowest": min(accuracies), "highest": max(accuracies)}
    return {"classes": classes} | {name: round(float(value), 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, count in (("table", None), ("full_size", None), ("ultrasound", "+"), ("--model", None)):
        parser.add_argument(name, type=Path, nargs=count)
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    samples = [s for s in read_films(options.table, FewShotRecipe(group=1), SILENT) if s.split == options.split]
    with options.table.open(newline="") as file:
        projections = {row["Image Index"]: row["View Position"] for row in csv.DictReader(file)}
    stills = [
        file.path
        for table in options.ultrasound
        for file in read_labels(table)
        if file.path.suffix in (".png", ".jpg")
        and file.split in (options.split, None if options.split == "test" else "")
    ]
    films = [read_film(sample.path).image for sample in samples]
    sets = {
        "films": films,
        "full_size_films": sorted(options.full_size.iterdir()),
        "ultrasound_stills": stills,
        "ct_and_mr_slices": [read_film(get_path(name), any_modality=True).image for name in ("ct", "mr")],
        "films_on_their_side": [np.rot90(film) for film in films],
        "films_as_negatives": [255 - film for film in films],
        "mirrored_films": [film[:, ::-1] for film in films],
    }
    report = {"model": ModelFolder.open_as(XrayHead, options.model).manifest.files}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "model")
        report["projection"] = five_shot(
            samples, {s.path: projections[s.path.name] for s in samples}, options.model, out
        )
        report["findings"] = five_shot(samples, {s.path: s.label for s in samples}, options.model, out)
        with XrayClassifier.load(out) as model:
            for name, pictures in sets.items():
                report[name] = {"files": len(pictures), "accepted": sum(r.accepted for r in model.stream(pictures))}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
