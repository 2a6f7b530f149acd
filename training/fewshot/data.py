"""Reads labelled films, and gives each patient one role."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.data import nih
from edge_infer.data.labels import read_labels
from edge_infer.data.samples import Sample, inspect_files
from edge_infer.errors import InputError
from edge_infer.preprocess import prepare_film
from edge_infer.progress import Progress
from edge_infer.sources.films import read_film
from edge_infer.sources.levels import to_8_bits
from edge_infer.training.recipe import FewShotRecipe
from edge_infer.training.splits import assign_splits

_STRICTEST_FIRST = ("test", "val", "train")


def read_films(data: Path, recipe: FewShotRecipe, progress: Progress, hold_out: bool = True) -> list[Sample]:
    """The films that take part, ordered by content, each with its split.

    In a group of NIH's classes, a film's class gives its split. A patient with a film of a test class takes no part in
    training or validation, and one with a film of a validation class takes none in training.
    """
    files = read_labels(data, progress)
    group = recipe.group or (1 if files[0].from_nih else None)
    if group:
        files = [replace(file, split=nih.split_of(file.label, group)) for file in files]
    samples = sorted(inspect_files(files, _inspect_film, progress), key=lambda sample: sample.digest)
    if group:
        roles: dict[int, str | None] = {}
        for sample in sorted(samples, key=lambda sample: _STRICTEST_FIRST.index(str(sample.split))):
            roles.setdefault(sample.patient, sample.split)
        kept = [sample for sample in samples if sample.split == roles[sample.patient]]
        progress.note(f"Group {group}: {len(samples) - len(kept)} films are left out, to keep patients apart.")
        samples = kept
    held_out = ("calibration", "val") if hold_out else ()
    return assign_splits(samples, recipe.seed, held_out, shares={"calibration": 0.1, "val": 0.25})


def _inspect_film(path: Path) -> tuple[list[int], str | None]:
    film = read_film(path)
    if film.disqualified:
        raise InputError(path, "is tagged as another view or body part; remove it from the data")
    return [] if prepare_film(film.image, 64) is None else [0], film.patient_key


def film_inputs(sample: Sample, size_px: int, draws: Sequence[Generator | None]) -> list[Picture]:
    """The backbone's input for each draw: the film as it is for None, and else as another station might show it."""
    image = small = read_film(sample.path).image
    if any(draws) and min(image.shape) > 2 * size_px:  # augmenting at full size is slow
        small = cv2.resize(image, (2 * size_px, 2 * size_px), interpolation=cv2.INTER_AREA)
    inputs = [prepare_film(_augment(small, rng) if rng else image, size_px) for rng in draws]
    return [np.zeros((size_px, size_px), np.uint8) if pixels is None else pixels for pixels in inputs]


def _augment(image: Picture, rng: Generator) -> Picture:
    """Another framing, tilt, contrast curve and edge enhancement. It is never mirrored: the heart has a side."""
    height, width = image.shape
    move = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 2.5), rng.uniform(0.95, 1.15))
    move[:, 2] = move[:, 2] + rng.normal(0, 0.02, 2) * (width, height)
    film = cv2.warpAffine(image, move, (width, height), flags=cv2.INTER_CUBIC).astype(np.float32) / 255
    film = film ** float(np.exp(rng.uniform(-0.4, 0.4)))
    blurred = cv2.GaussianBlur(film, (0, 0), width * rng.uniform(0.004, 0.02))
    return to_8_bits(film + rng.uniform(-0.25, 0.6) * (film - blurred), 0, 1)


def note_unchecked(folder: Path, splits: dict[str, str], samples: list[Sample], progress: Progress) -> None:
    """A checkpoint stores no patient's ID, so not every patient of its own can be recognised in other data."""
    here = {sample.digest for sample in samples}
    if absent := sum(split != "test" and digest not in here for digest, split in splits.items()):
        progress.note(
            f"{folder} was trained on {absent} films that are not in this data. Keep their patients out of it."
        )
