"""Turns a four-chamber volume mesh, whose cells are labelled 1 to 24, into a heart for `edge-infer simulate`.

pip install pyvista scipy nibabel
python voxelise_heart.py MESH.vtk hearts/01.nii.gz [NAME_OF_THE_LABEL_ARRAY]
"""

import sys

import nibabel
import numpy as np
import pyvista
from scipy import ndimage
from scipy.spatial import Delaunay

LEAK_MM = 3
BLOOD = 30  # added to a wall's label
CHAMBER_WALLS, ARTERY_WALLS = (1, 2, 3, 4), (5, 6)


def voxelise(mesh, array):
    """Labels at 1 mm, with 0 outside the mesh's cells."""
    low, high = mesh.points.min(axis=0) - 6.5, mesh.points.max(axis=0) + 6.5
    grid = pyvista.ImageData(dimensions=np.ceil(high - low).astype(int), origin=low)
    return np.asarray(grid.sample(mesh)[array]).astype(np.uint8).reshape(grid.dimensions, order="F")


def largest_part(mask):
    parts, _ = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax()


def fill_with_blood(labels):
    # Thin walls leak once they are voxels, so spaces are told apart well away from any wall, and then grown back.
    spaces, count = ndimage.label(ndimage.distance_transform_edt(labels == 0) > LEAK_MM)
    nearest = ndimage.distance_transform_edt(spaces == 0, return_distances=False, return_indices=True)
    spaces = spaces[tuple(nearest)] * (labels == 0)
    sizes = np.bincount(spaces.ravel())
    enclosed = [space for space in range(1, count + 1) if space != spaces[0, 0, 0] and sizes[space] > 5000]
    if len(enclosed) != len(CHAMBER_WALLS):
        sys.exit(f"the mesh encloses {len(enclosed)} chambers; expected 4, closed by their valves and lids")
    for space in enclosed:
        lining = np.bincount(labels[ndimage.binary_dilation(spaces == space)], minlength=5)
        labels[spaces == space] = BLOOD + max(CHAMBER_WALLS, key=lambda wall: lining[wall])
    for wall in ARTERY_WALLS:  # open at their far end, so the wall's convex hull closes them
        points = np.argwhere(labels == wall)
        empty = np.argwhere(labels == 0)
        empty = empty[((empty >= points.min(axis=0)) & (empty <= points.max(axis=0))).all(axis=1)]
        inside = np.zeros(labels.shape, bool)
        inside[tuple(empty[Delaunay(points[::20]).find_simplex(empty) >= 0].T)] = True
        labels[largest_part(inside)] = BLOOD + wall
    return labels


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    walls = voxelise(pyvista.read(sys.argv[1]), sys.argv[3] if len(sys.argv) == 4 else "ID")
    nibabel.save(nibabel.Nifti1Image(fill_with_blood(walls), np.eye(4)), sys.argv[2])
