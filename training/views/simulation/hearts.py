"""Reads labelled 3-D hearts, and finds the landmarks that views are described by."""

import hashlib
import zlib
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from edge_infer.arrays import Floats, Picture
from edge_infer.errors import InputError, UsageError
from edge_infer.training.views.simulation.geometry import Vector, between, perpendicular, unit

MOST_VOXELS = 512**3
_VOLUME_RANGE_ML = (10, 1000)  # of the left ventricle's blood


class Part(IntEnum):
    """The labels of a heart's file. 18 to 24, the rims of the openings, count as wall."""

    LV_WALL = 1
    RV_WALL = 2
    MITRAL_VALVE = 7
    TRICUSPID_VALVE = 8
    AORTIC_VALVE = 9
    PULMONARY_VALVE = 10
    APPENDAGE = 11  # this and the next six are lids over the openings of the atria
    SUPERIOR_CAVA = 16
    INFERIOR_CAVA = 17
    LV = 31  # this and the rest are blood
    RV = 32
    LA = 33
    RA = 34
    AORTA = 35
    PULMONARY_ARTERY = 36


_PULMONARY_VEINS = range(12, 16)


@dataclass(frozen=True)
class Valve:
    centre: Vector
    flow: Vector  # at right angles to the ring, the way that the blood goes
    radius_mm: float


class Heart:
    """A label map, with places in mm from its corner, and directions as unit vectors."""

    def __init__(self, labels: Picture, voxel_mm: Vector, name: str) -> None:
        self.labels, self.voxel_mm, self.name = np.ascontiguousarray(np.pad(labels, 1)), voxel_mm, name
        self.digest = hashlib.sha256(self.labels.data).hexdigest()
        voxels = np.argwhere(self.labels)
        values = self.labels[tuple(voxels.T)]
        points = {int(label): voxels[values == label] * voxel_mm for label in np.unique(values)}
        self.centres: dict[int, Vector] = {label: part.mean(axis=0) for label, part in points.items()}
        self.pulmonary_veins = [self.centres[label] for label in _PULMONARY_VEINS if label in points]

        self.mitral = _valve(points[Part.MITRAL_VALVE], self.centres[Part.LV])
        self.tricuspid = _valve(points[Part.TRICUSPID_VALVE], self.centres[Part.RV])
        self.aortic = _valve(points[Part.AORTIC_VALVE], self.centres[Part.AORTA])
        self.pulmonary = _valve(points[Part.PULMONARY_VALVE], self.centres[Part.PULMONARY_ARTERY])
        self.apex = _far_end(points[Part.LV_WALL], self.mitral.centre)

        # The left ventricle's own directions: along it, and towards three of its walls.
        self.to_base = unit(self.mitral.centre - self.apex)
        self.lateral = perpendicular(self.mitral.centre - self.tricuspid.centre, self.to_base)
        self.outflow = perpendicular(self.aortic.centre - self.mitral.centre, self.to_base)
        self.anterior = unit(self.lateral + self.outflow)

        # The body's directions.
        self.cava = self.centres[Part.INFERIOR_CAVA]
        self.to_head = unit(self.centres[Part.SUPERIOR_CAVA] - self.cava)
        self.to_front = perpendicular(self.centres[Part.RV] - self.centres[Part.LA], self.to_head)

        middle = points[Part.LV][np.abs((points[Part.LV] - self.on_axis(0.5)) @ self.to_base) < 5]
        self.cavity_centre: Vector = middle.mean(axis=0)
        self.cavity_radius_mm = float(np.sqrt(2 * middle.var(axis=0).sum()))
        self.arch = self._arch()

    def on_axis(self, share: float) -> Vector:
        """A point on the long axis, from 0 at the mitral valve to 1 at the apex."""
        return between(self.mitral.centre, self.apex, share)

    def labels_at(self, coordinates: list[Floats]) -> Picture:
        """The labels at points whose three coordinates are given apart. 0 outside the heart."""
        voxels = tuple(
            (mm / float(size) + 0.5).astype(np.intp) for mm, size in zip(coordinates, self.voxel_mm, strict=True)
        )
        return np.asarray(self.labels.take(np.ravel_multi_index(voxels, self.labels.shape, mode="clip")))

    def _arch(self) -> list[Vector]:
        """Seven points over the aortic arch, from the root's end to where it descends behind the left atrium."""
        start = self.centres[Part.AORTA] + 15 * unit(self.aortic.flow + self.to_head)
        behind = self.mitral.centre - 40 * self.outflow + 18 * self.to_base
        end = behind + ((start - behind) @ self.to_head) * self.to_head
        angles = np.linspace(0, np.pi, 7)
        return [between(start, end, (1 - np.cos(at)) / 2) + 48 * abs(np.sin(at)) ** 0.6 * self.to_head for at in angles]


def _valve(ring: Floats, downstream: Vector) -> Valve:
    centre = ring.mean(axis=0)
    variances, directions = np.linalg.eigh(np.cov(ring.T))
    normal = directions[:, 0]
    radius_mm = float(np.sqrt(2 * variances[1:].sum()))  # that of a disc with this spread
    return Valve(centre, normal * np.sign(normal @ (downstream - centre)), radius_mm)


def _far_end(part: Floats, origin: Vector) -> Vector:
    distances = np.linalg.norm(part - origin, axis=1)
    return np.asarray(part[distances > distances.max() - 2].mean(axis=0))


def read_hearts(folder: Path) -> list[Heart]:
    """Every NIfTI label map in a folder, by name, and each heart once."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: is not a folder; expected one that holds hearts as .nii or .nii.gz files")
    names = (path for path in folder.iterdir() if not path.name.startswith("."))
    paths = sorted(path for path in names if path.name.lower().endswith((".nii", ".nii.gz")))
    if not paths:
        raise UsageError(f"{folder}: holds no .nii or .nii.gz file; docs/simulation.md says where to get hearts")
    hearts = (_read_heart(path) for path in paths)
    return list({heart.digest: heart for heart in hearts}.values())  # a copy is the same patient


def _read_heart(path: Path) -> Heart:
    try:
        image = nibabel.load(path)
        assert isinstance(image, SpatialImage)
        if np.prod(image.shape, dtype=float) > MOST_VOXELS:
            raise InputError(path, f"has the shape {image.shape}, and the limit is {MOST_VOXELS:,} voxels")
        values = np.squeeze(np.asarray(image.dataobj))
    except (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(path, f"cannot be read as NIfTI ({error})") from error
    if values.ndim != 3:
        raise InputError(path, f"has the shape {values.shape}; expected one 3-D label map")
    if not np.isin(values, range(256)).all():
        raise InputError(path, "holds values that are no labels; expected whole numbers from 0 to 255")
    labels = values.astype(np.uint8)
    counts = np.bincount(labels.ravel(), minlength=256)
    if missing := [f"{part.value} ({part.name})" for part in Part if counts[part] < 4 and part != Part.APPENDAGE]:
        raise InputError(path, f"lacks the labels {', '.join(missing)}; docs/simulation.md lists a heart's labels")
    voxel_mm = np.array(image.header.get_zooms()[:3], float)
    volume_ml = counts[Part.LV] * voxel_mm.prod() / 1000
    if not _VOLUME_RANGE_ML[0] <= volume_ml <= _VOLUME_RANGE_ML[1]:
        raise InputError(path, f"has a left ventricle of {volume_ml:.3g} ml; its voxel size must be in mm")
    return Heart(labels, voxel_mm, path.name)
