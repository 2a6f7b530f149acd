"""Reads every labelled file once: whose it is, and which of its frames show something."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from edge_infer.arrays import Integers
from edge_infer.data.labels import LabelledFile, read_labels
from edge_infer.data.patients import Identity, patient_keys
from edge_infer.data.reading import file_digest, read_each
from edge_infer.errors import InputError, UsageError
from edge_infer.preprocess import prepare_area
from edge_infer.preprocess.tracking import AreaTracker
from edge_infer.progress import Progress
from edge_infer.sources import Frame, open_video

ALL_BLANK = "shows nothing but blank frames; remove it from the data"

# Gives the numbers of a file's frames that show something, and its patient's tag.
Inspector = Callable[[Path], tuple[list[int], str | None]]


@dataclass(frozen=True, eq=False)
class Sample:
    """A labelled still, clip or cine. No pixels are kept."""

    path: Path
    label: str
    split: str | None
    digest: str  # of the file's bytes, so that a checkpoint knows the file wherever it moves
    usable: Integers  # indices of the frames that are not blank
    patient: int = -1  # a serial number, which says nothing of who they are
    source: str | None = None
    simulated: ClassVar[bool] = False  # drawn when it is read, with no file behind it

    def spread(self, count: int) -> list[int]:
        """Up to `count` usable frame indices, evenly spaced."""
        return [int(self.usable[at]) for at in evenly_spaced(count, len(self.usable))]

    def read(self, indices: Iterable[int]) -> Iterator[Frame]:
        return open_video(self.path).frames(set(indices))


def evenly_spaced(count: int, length: int) -> list[int]:
    """Up to `count` positions below `length`."""
    count = min(count, length)
    return [(2 * step + 1) * length // (2 * count) for step in range(count)]


def in_split(samples: Iterable[Sample], split: str) -> list[Sample]:
    return [sample for sample in samples if sample.split == split]


def count_patients(samples: Iterable[Sample]) -> int:
    return len({sample.patient for sample in samples})


def read_samples(data: Path, progress: Progress) -> list[Sample]:
    return inspect_scans(read_labels(data), progress)


def inspect_scans(files: list[LabelledFile], progress: Progress) -> list[Sample]:
    return inspect_files(files, _inspect_scan, progress)


def identify_scans(files: list[LabelledFile], progress: Progress) -> list[Sample]:
    """From headers alone, for a job that decodes every frame anyway. `usable` holds only the first frame."""
    return inspect_files(files, _read_header, progress)


def _read_header(path: Path) -> tuple[list[int], str | None]:
    return [0], open_video(path).patient_key


def spelled_as(labels: Iterable[str], samples: list[Sample]) -> list[Sample]:
    """Samples with any label that differs from one of `labels` only in case changed to that one."""
    spellings = {label.casefold(): label for label in labels}
    return [replace(sample, label=spellings.get(sample.label.casefold(), sample.label)) for sample in samples]


def _inspect_scan(path: Path) -> tuple[list[int], str | None]:
    clip, tracker = open_video(path), AreaTracker()
    lit, of_one_scan = [], []
    for frame in clip:
        area = tracker.update(frame)
        if not prepare_area(frame.image, 64, area).blank:
            lit.append(frame.index)
            if not area.rejection:
                of_one_scan.append(frame.index)
    # A very dark scan can pass for several, and that must not stop a job whose user has labelled it.
    return of_one_scan or lit, clip.patient_key


def inspect_files(files: list[LabelledFile], inspector: Inspector, progress: Progress) -> list[Sample]:
    found = read_each(partial(_inspect, inspector), files, "Reading files", progress)
    identities = [identity for _, identity in found]
    if anonymous := sum(identity.anonymous for identity in identities):
        progress.note(
            f"{anonymous} of {len(found)} files have no patient in the table or in a DICOM tag, so each counts "
            "as its own patient. If some share one, add a patient column, or the threshold will be too tight."
        )
    numbers: dict[str, int] = {}
    samples = []
    for (sample, _), key in zip(found, patient_keys(identities), strict=True):
        samples.append(replace(sample, patient=numbers.setdefault(key, len(numbers))))
    _refuse_double_labels(samples)
    return samples


def _inspect(inspector: Inspector, file: LabelledFile) -> tuple[Sample, Identity]:
    try:
        status = file.path.stat()
    except OSError as error:
        raise InputError(file.path, f"cannot be opened ({error.strerror})") from error
    usable, tagged, digest = _read_once(inspector, file.path.absolute(), status.st_size, status.st_ctime_ns)
    if not len(usable):
        raise InputError(file.path, ALL_BLANK)
    sample = Sample(file.path, file.label, file.split, digest, usable, source=file.source)
    return sample, Identity(digest, file.patient, tagged)


@lru_cache(maxsize=2**17)
def _read_once(inspector: Inspector, path: Path, *_version: int) -> tuple[Integers, str | None, str]:
    """Baselines and ablations go through the same files one after another."""
    usable, tagged = inspector(path)
    return np.array(usable, np.int32), tagged, file_digest(path)


def _refuse_double_labels(samples: list[Sample]) -> None:
    first: dict[str, Sample] = {}
    for sample in samples:
        if (twin := first.setdefault(sample.digest, sample)).label != sample.label:
            raise UsageError(
                f"{sample.path}: is labelled {sample.label!r}, but the same file is {twin.label!r} at {twin.path}"
            )
