"""X-ray films: DICOM as a viewer would show it, and images."""

from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from edge_infer.arrays import Picture
from edge_infer.errors import InputError, OtherModalityError
from edge_infer.sources.clip import Clip, Disqualified
from edge_infer.sources.files import file_kind
from edge_infer.sources.grey_png import read_grey_png

_VIDEO = "is a video, not an X-ray"


@dataclass(frozen=True)
class Film:
    image: Picture = field(repr=False)  # (H, W) uint8 grey, with bone bright
    disqualified: Disqualified | None = None  # by its own header
    patient_key: str | None = field(default=None, repr=False)  # never to be shown or stored


def read_film(path: str | PathLike[str], any_modality: bool = False) -> Film:
    """Raises InputError, or OtherModalityError from the header alone for a video or, by default, for other DICOM."""
    path, disqualified = Path(path), None
    clip: Clip
    if (kind := file_kind(path)) == "dicom":
        from edge_infer.sources.dicom.film import DicomFilm

        clip = DicomFilm(path, any_modality)
        disqualified = clip.disqualified
    elif kind == "video":
        raise OtherModalityError(path, _VIDEO)
    elif kind in ("nifti", "meta_image"):
        from edge_infer.sources.stack import StackFilm

        clip = StackFilm(path, kind)
    elif (image := read_grey_png(path)) is not None:
        return Film(image)
    else:
        from edge_infer.sources.still import StillFilm

        clip = StillFilm(path)
    if not disqualified and (clip.frame_count_hint or 1) > 1:
        raise InputError(path, f"holds {clip.frame_count_hint} pictures; save each film as a file of its own")
    with closing(clip.frames([0])) as frames:
        return Film(next(frames).image, disqualified, clip.patient_key)


def tagged_patient(path: Path) -> str | None:
    """As `Film.patient_key`, from the header alone. Raises as `read_film` does."""
    if (kind := file_kind(path)) == "video":
        raise OtherModalityError(path, _VIDEO)
    if kind != "dicom":
        return None
    from edge_infer.sources.dicom.film import DicomFilm

    return DicomFilm(path, any_modality=False).patient_key
