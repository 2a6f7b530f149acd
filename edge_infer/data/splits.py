"""Keeps each patient in one split, across the rows of a table and across two sets of data."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from edge_infer.data.labels import LabelledFile, read_labels
from edge_infer.data.patient_ids import is_blank
from edge_infer.data.patients import Identity, patient_keys
from edge_infer.data.reading import file_digest, read_each
from edge_infer.errors import InputError, OtherModalityError, UsageError
from edge_infer.progress import Progress
from edge_infer.sources import open_video
from edge_infer.sources.files import file_kind
from edge_infer.sources.films import tagged_patient

Patient = TypeVar("Patient", bound=Hashable)
_MOST_SEEN_FIRST = ("train", "val", "calibration", "test")


def stated_splits(rows: Iterable[tuple[Patient, Path, str | None]]) -> dict[Patient, str]:
    """By patient, the split that their rows state. Raises UsageError if they state two."""
    first: dict[Patient, tuple[Path, str]] = {}
    for patient, path, split in rows:
        if split:
            other_path, other_split = first.setdefault(patient, (path, split))
            if other_split != split:
                raise UsageError(
                    f"{path}: is in {split}, but {other_path} is in {other_split}, and they are "
                    "of one patient or are the same file; keep each patient in one split"
                )
    return {patient: split for patient, (_, split) in first.items()}


def trained_splits(rows: Iterable[tuple[Patient, str]], splits: Mapping[str, str]) -> dict[Patient, str]:
    """By patient, the split in which a training saw most of them. `rows` and `splits` name files by their digests."""
    seen = [(patient, splits[digest]) for patient, digest in rows if digest in splits]
    return dict(sorted(seen, key=lambda pair: _MOST_SEEN_FIRST.index(pair[1]), reverse=True))


def with_patients_splits(files: list[LabelledFile], progress: Progress) -> list[LabelledFile]:
    """Each row with its patient's split. For a job that goes on with some splits only, and so would miss a leak."""
    if len({file.split for file in files}) < 2:
        return files
    sizes = {file.path: file.path.stat().st_size for file in files}
    counts = Counter(sizes.values())
    needs_tags = any(is_blank(file.patient) for file in files)

    def identify(file: LabelledFile) -> Identity:
        may_have_copy = counts[sizes[file.path]] > 1
        content = _digest(file.path) if may_have_copy else str(file.path)
        return Identity(content, file.patient, _tag(file.path) if needs_tags else None)

    patients = patient_keys(read_each(identify, files, "Checking splits", progress))
    splits = stated_splits((patient, file.path, file.split) for patient, file in zip(patients, files, strict=True))
    return [replace(file, split=splits.get(patient)) for patient, file in zip(patients, files, strict=True)]


def carried_splits(splits: Mapping[str, str], trained_on: Path, data: Path, progress: Progress) -> dict[str, str]:
    """By digest, a training's `splits`, and those of the files in `data` that are of its patients.

    No ID is stored, so the patients are read from `trained_on` again, if it is still there. Two tables share their IDs
    if they lie in one folder. Elsewhere, patient 1 is another site's patient 1.
    """
    trained_on, data = trained_on.resolve(), data.resolve()
    if trained_on == data:
        return dict(splits)
    try:
        earlier = read_labels(trained_on)
    except UsageError:
        return dict(splits)
    if _folder(trained_on) != _folder(data):
        earlier = [file if is_blank(file.patient) else replace(file, patient=f"old {file.patient}") for file in earlier]

    def identify(file: LabelledFile) -> Identity:
        return Identity(_digest(file.path), file.patient, _tag(file.path))

    identities = read_each(identify, earlier + read_labels(data), "Checking patients", progress)
    rows = list(zip(patient_keys(identities), (identity.content for identity in identities), strict=True))
    roles = trained_splits(rows, splits)
    return dict(splits) | {digest: roles[patient] for patient, digest in rows[len(earlier) :] if patient in roles}


def _folder(data: Path) -> Path:
    return data if data.is_dir() else data.parent


def _digest(path: Path) -> str:
    with suppress(InputError):  # a file that is used is reported when it is read
        return file_digest(path)
    return str(path)


def _tag(path: Path) -> str | None:
    with suppress(InputError):
        if file_kind(path) == "dicom":
            try:
                return open_video(path).patient_key
            except OtherModalityError:
                return tagged_patient(path)
    return None
