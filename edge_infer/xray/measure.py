"""Reads films and gives their features, for fitting a head to them with no torch."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_infer.arrays import Floats, Integers
from edge_infer.backends.onnx_runtime import Session
from edge_infer.cores import usable_cores
from edge_infer.errors import InputError, OtherModalityError, UsageError
from edge_infer.labels import LabelledFile
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import Progress
from edge_infer.read_ahead import map_ahead
from edge_infer.sources.films import read_film
from edge_infer.xray.preprocess import is_negative, prepare_film

MOST_FILMS = 5_000
# Two saves of one picture correlate above this at 48 px. Two films of one patient stay well below it.
_SAME_PICTURE = 0.998


@dataclass(frozen=True)
class Measured:
    files: list[LabelledFile]
    features: Floats  # (N, D)
    patients: Integers  # (N,) serial numbers. Copies of a picture share one.
    originals: Integers  # (N,) for each film, the first that shows the same picture
    negatives: NDArray[np.bool_]  # (N,)
    nameless: int  # films with no patient in a table or a tag


class _Film(NamedTuple):
    file: LabelledFile
    features: Floats
    thumbnail: Floats
    patient: str | None
    negative: bool


def measure_films(model: ModelFolder, files: list[LabelledFile], progress: Progress) -> Measured:
    """Passes over other modalities and a table's held-out rows. Raises InputError for a film that cannot serve."""
    if held_out := sum(file.split in ("val", "test") for file in files):
        progress.note(f"Left out {held_out} rows whose split is val or test.")
        files = [file for file in files if file.split not in ("val", "test")]
    if len(files) > MOST_FILMS:
        raise UsageError(f"there are {len(files):,} files; the limit is {MOST_FILMS:,}, so give a sample of them")
    session = Session(model.backbone, threads=1)

    def measure(file: LabelledFile) -> _Film | InputError | None:
        try:
            film = read_film(file.path)
        except OtherModalityError:
            return None
        except InputError as error:
            return error
        if (pixels := prepare_film(film.image, model.manifest.preprocessing.size_px)) is None or film.disqualified:
            return InputError(file.path, f"is {'blank' if pixels is None else 'tagged as another view'}; remove it")
        small = cv2.resize(pixels, (48, 48), interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
        small -= small.mean()
        small /= np.linalg.norm(small) + 1e-9
        return _Film(file, session(pixels[None, None])[0], small, file.patient or film.patient_key, is_negative(pixels))

    read = list(progress.track(map_ahead(measure, files, usable_cores()), "Reading films", len(files)))
    if errors := [item for item in read if isinstance(item, InputError)]:
        for error in errors[1:]:
            progress.note(str(error))
        raise errors[0]
    if not (films := [item for item in read if isinstance(item, _Film)]):
        raise UsageError(f"none of the {len(files)} files is an X-ray")
    if len(films) < len(files):
        progress.note(f"Passed over {len(files) - len(films)} files that are no X-rays.")
    thumbnails = np.stack([film.thumbnail for film in films])
    originals = ((thumbnails @ thumbnails.T > _SAME_PICTURE) | np.eye(len(films), dtype=bool)).argmax(axis=1)
    keys = [f"patient {films[at].patient.casefold()}" if films[at].patient else f"film {at}" for at in originals]
    patients = np.unique(keys, return_inverse=True)[1]
    features, nameless = np.stack([film.features for film in films]), sum(not film.patient for film in films)
    negatives = np.array([film.negative for film in films])
    return Measured([film.file for film in films], features, patients, originals, negatives, nameless)
