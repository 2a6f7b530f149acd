"""Reads every labelled file once: whose it is, and which of its frames show something."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from edge_infer.arrays import Integers
from edge_infer.cores import usable_cores
from edge_infer.errors import InputError, OtherModalityError, UsageError
from edge_infer.labels import LabelledFile, read_labels
from edge_infer.preprocess import prepare_area
from edge_infer.progress import Progress
from edge_infer.sources import Frame, open_video
from edge_infer.views.tracking import AreaTracker

# Gives the frames of a file that show something, and its patient's tag.
Look = Callable[[Path], tuple[list[int], str | None]]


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
        count = min(count, len(self.usable))
        return [int(self.usable[(2 * step + 1) * len(self.usable) // (2 * count)]) for step in range(count)]

    def read(self, indices: Iterable[int]) -> Iterator[Frame]:
        return open_video(self.path).frames(set(indices))


def read_samples(data: Path, progress: Progress) -> list[Sample]:
    return inspect_scans(read_labels(data), progress)


def inspect_scans(files: list[LabelledFile], progress: Progress) -> list[Sample]:
    return inspect_files(files, _look_at_scan, progress)


def spelled_as(labels: Iterable[str], samples: list[Sample]) -> list[Sample]:
    """Samples with any label that differs from one of `labels` only in case changed to that one."""
    spellings = {label.casefold(): label for label in labels}
    return [replace(sample, label=spellings.get(sample.label.casefold(), sample.label)) for sample in samples]


def _look_at_scan(path: Path) -> tuple[list[int], str | None]:
    clip, tracker = open_video(path), AreaTracker()
    usable = [frame.index for frame in clip if not prepare_area(frame.image, 64, tracker.update(frame)).blank]
    return usable, clip.patient_key


def inspect_files(files: list[LabelledFile], look: Look, progress: Progress) -> list[Sample]:
    """Decode every file, so that a bad one stops the job now and not hours in."""
    pool = ThreadPoolExecutor(usable_cores())
    try:
        read = list(progress.track(pool.map(partial(_inspect, look), files), "Reading files", len(files)))
    finally:
        pool.shutdown(cancel_futures=True)
    errors = [item for item in read if isinstance(item, InputError)]
    damaged = [error for error in errors if not isinstance(error, OtherModalityError)]
    for error in damaged[1:]:
        progress.note(str(error))
    if damaged:
        raise damaged[0]
    if errors:
        progress.note(f"Passed over {len(errors)} files of other modalities.")
    found = [item for item in read if not isinstance(item, InputError)]
    if nameless := sum(not (item.named or item.tagged) for item in found):
        progress.note(
            f"{nameless} of {len(found)} files have no patient in the table or in a DICOM tag, so each counts "
            "as its own patient. If some share one, add a patient column, or the threshold will be too tight."
        )
    samples = _number_patients(found)
    _refuse_double_labels(samples)
    return samples


class _Found(NamedTuple):
    sample: Sample
    named: str | None  # its patient in the table
    tagged: str | None  # its patient in the file


def _inspect(look: Look, file: LabelledFile) -> _Found | InputError:
    try:
        status = file.path.stat()
        usable, tagged, digest = _read_once(look, file.path.absolute(), status.st_size, status.st_ctime_ns)
    except OSError as error:
        return InputError(file.path, f"cannot be opened ({error.strerror})")
    except InputError as error:
        return error
    if not len(usable):
        return InputError(file.path, "shows nothing but blank frames; remove it from the data")
    return _Found(Sample(file.path, file.label, file.split, digest, usable, source=file.source), file.patient, tagged)


@lru_cache(maxsize=2**17)
def _read_once(look: Look, path: Path, *_version: int) -> tuple[Integers, str | None, str]:
    """Baselines and ablations go through the same files one after another."""
    (usable, tagged), digest = look(path), hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return np.array(usable, np.int32), tagged, digest.hexdigest()[:32]


def _number_patients(found: list[_Found]) -> list[Sample]:
    """One number for files that share a patient. Copies of a file join the patients that they stand under."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = parents[parent]
            key = parent
        return key

    # The table overrides a tag, which anonymisers often share out, unless some file has only that tag to go by.
    needed_tags = {item.tagged for item in found if not item.named}
    for sample, named, tagged in found:
        for patient in (named, tagged if tagged in needed_tags else None):
            if patient:
                parents[root(sample.digest)] = root(f"patient {patient.casefold()}")
    numbers: dict[str, int] = {}
    samples = (item.sample for item in found)
    return [replace(sample, patient=numbers.setdefault(root(sample.digest), len(numbers))) for sample in samples]


def _refuse_double_labels(samples: list[Sample]) -> None:
    first: dict[str, Sample] = {}
    for sample in samples:
        if (twin := first.setdefault(sample.digest, sample)).label != sample.label:
            raise UsageError(
                f"{sample.path}: is labelled {sample.label!r}, but the same file is {twin.label!r} at {twin.path}"
            )
