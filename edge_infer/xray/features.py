"""Reads films and gives their features, for fitting a head to them with no torch."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.data.labels import LabelledFile
from edge_infer.data.patients import Identity, patient_keys
from edge_infer.data.reading import read_each
from edge_infer.data.splits import with_patients_splits
from edge_infer.errors import InputError, UsageError
from edge_infer.model_folder import ModelFolder, XrayHead
from edge_infer.preprocess import prepare_film
from edge_infer.preprocess.xray import is_negative
from edge_infer.progress import Progress
from edge_infer.sources.films import read_film

MOST_FILMS = 5_000
# Two saves of one picture correlate above this at 48 px. Two films of one patient stay well below it.
_SAME_PICTURE = 0.998


@dataclass(frozen=True)
class FilmFeatures:
    files: list[LabelledFile]
    features: Floats  # (N, D)
    gate_ratios: Floats  # (N,) each film's score, in multiples of the gate's threshold
    patients: Integers  # (N,) serial numbers
    originals: Integers  # (N,) for each film, the first that shows the same picture
    negatives: Flags  # (N,)
    anonymous: int  # films with no patient in a table or a tag


class _EmbeddedFilm(NamedTuple):
    file: LabelledFile
    features: Floats
    thumbnail: Floats
    tagged_patient: str | None
    negative: bool


def embed_films(model: ModelFolder[XrayHead], files: list[LabelledFile], progress: Progress) -> FilmFeatures:
    """Passes over other modalities and a table's held-out rows. Raises InputError for a film that cannot serve."""
    files = with_patients_splits(files, progress)
    if held_out := sum(file.split in ("val", "test") for file in files):
        progress.note(f"Left out {held_out} rows whose split is val or test.")
        files = [file for file in files if file.split not in ("val", "test")]
    if len(files) > MOST_FILMS:
        raise UsageError(f"there are {len(files):,} files; the limit is {MOST_FILMS:,}, so give a sample of them")
    embed = partial(_embed, OnnxSession(model.backbone, threads=1), model.manifest.preprocessing.size_px)
    if not (films := read_each(embed, files, "Reading films", progress)):
        raise UsageError(f"none of the {len(files)} files is an X-ray")

    thumbnails = np.stack([film.thumbnail for film in films])
    same_picture = (thumbnails @ thumbnails.T > _SAME_PICTURE) | np.eye(len(films), dtype=bool)
    originals = same_picture.argmax(axis=1)
    identities = [
        Identity(f"film {original}", film.file.patient, film.tagged_patient)
        for film, original in zip(films, originals, strict=True)
    ]
    features = np.stack([film.features for film in films])
    return FilmFeatures(
        files=[film.file for film in films],
        features=features,
        gate_ratios=model.head.scorer.distances(features)[:, 0] / model.manifest.scorer.threshold,
        patients=np.unique(patient_keys(identities), return_inverse=True)[1],
        originals=originals,
        negatives=np.array([film.negative for film in films]),
        anonymous=sum(identity.anonymous for identity in identities),
    )


def _embed(backbone: OnnxSession, size_px: int, file: LabelledFile) -> _EmbeddedFilm:
    film = read_film(file.path)
    if (pixels := prepare_film(film.image, size_px)) is None or film.disqualified:
        raise InputError(file.path, f"is {'blank' if pixels is None else 'tagged as another view'}; remove it")
    thumbnail = cv2.resize(pixels, (48, 48), interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
    thumbnail -= thumbnail.mean()
    thumbnail /= np.linalg.norm(thumbnail) + 1e-9
    return _EmbeddedFilm(file, backbone.embed(pixels[None])[0], thumbnail, film.patient_key, is_negative(pixels))
