"""A small heart made of ellipsoids and tubes, labelled as the simulator expects."""

import nibabel
import numpy as np

VOXEL_MM = 2.0
# x points to the left ventricle's lateral wall, y to its front, and z from its apex to its base.
MITRAL, TRICUSPID, AORTIC, PULMONARY = np.array([(0, 0, 0), (-42, 0, -2), (-16, 21, 2), (-4, 48, 0)], float)
APEX = np.array([0, 0, -88.0])
CORNER = np.array([-90, -50, -105.0])


def heart_labels(size=1.0):
    points = (np.stack(np.mgrid[:72, :64, :90], axis=-1) * VOXEL_MM + CORNER) / size
    z = points[..., 2]

    def ellipsoid(centre, radii, wall_mm=0):
        return np.square((points - centre) / (np.array(radii) + wall_mm)).sum(axis=-1) < 1

    def tube(start, end, radius):
        along = np.clip((points - start) @ (end - start) / np.square(end - start).sum(), 0, 1)
        return np.linalg.norm(points - start - along[..., None] * (end - start), axis=-1) < radius

    def chambers(wall):
        """In the order of painting, so that the left heart presses into the right."""
        right = ellipsoid((-34, 10, -18), (28, 28, 52), wall / 3) | tube(
            np.array([-25, 35, -25]), PULMONARY, 11 + wall / 3
        )
        left = ellipsoid((0, 0, -25), (23, 23, 55), wall) | tube(np.array([-6, 8, -25]), AORTIC, 10 + wall / 3)
        return {
            2: right & (z < 0),
            4: ellipsoid((-44, -2, 18), (19, 19, 26), wall / 3) & (z >= 0),
            6: tube(PULMONARY, PULMONARY + np.array([10, -4, 30]), 10 + wall / 3) & (z >= 0),
            1: left & (z < 0),
            3: ellipsoid((0, -4, 20), (20, 19, 26), wall / 3) & (z >= 0),
            5: tube(AORTIC, AORTIC + np.array([-14, 18, 36]), 11 + wall / 3) & (z >= 0),
        }

    labels, walls, blood = np.zeros(z.shape, np.uint8), chambers(8), chambers(0)
    for wall in walls:
        labels[walls[wall]] = wall
        labels[blood[wall]] = 30 + wall
    for valve, upstream in ((7, 33), (8, 34), (9, 35), (10, 36)):
        labels[(labels == upstream) & (z < 2.5)] = valve
    labels[ellipsoid((-44, 8, 42), (7, 7, 3))] = 16
    labels[ellipsoid((-52, -18, 10), (7, 4, 7))] = 17
    return labels


def write_heart(path, labels, voxel_mm=VOXEL_MM):
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(labels, np.diag([*np.broadcast_to(voxel_mm, 3), 1])), path)
    return path


def write_hearts(folder, count):
    for number in range(count):
        write_heart(folder / f"heart{number}.nii.gz", heart_labels(1 + 0.03 * number))
    return folder
