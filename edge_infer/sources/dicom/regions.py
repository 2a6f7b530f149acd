"""Where an ultrasound DICOM file says that its scans lie."""

import pydicom

from edge_infer.sources.frame import Box

_REGION_2D = 1
_REGION_TISSUE, _REGION_COLOUR_FLOW = 1, 2
_SMALLEST_REGION_PX = 16  # a side. Writers fill the tags of a region that is not in use with zeros.
_SMALLEST_SCAN = 0.4  # share of the largest region. Smaller ones are zoom references and thumbnails.


def scan_regions(header: pydicom.Dataset) -> tuple[Box | None, tuple[Box, ...]]:
    """The largest region of 2-D tissue, and the other scans beside it on a dual, biplane or quad screen."""
    tissue = _tagged_boxes(header, _REGION_TISSUE)
    if not tissue:
        return None, ()
    scans = [max(tissue, key=lambda box: box.area)]
    for box in tissue + _tagged_boxes(header, _REGION_COLOUR_FLOW):
        apart = all(box.overlap(scan) < box.area / 2 for scan in scans)
        if apart and box.area >= _SMALLEST_SCAN * scans[0].area:
            scans.append(box)
    return scans[0], tuple(scans[1:])


def _tagged_boxes(header: pydicom.Dataset, data_type: int) -> list[Box]:
    """The 2-D regions of one type, clamped to the picture."""
    boxes = []
    for region in header.get("SequenceOfUltrasoundRegions") or []:
        if (region.get("RegionSpatialFormat"), region.get("RegionDataType")) != (_REGION_2D, data_type):
            continue
        corners = [region.get(f"RegionLocation{name}") for name in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
        if None in corners:
            continue
        left, top, right, bottom = corners
        box = Box(max(left, 0), max(top, 0), min(right + 1, header.Columns), min(bottom + 1, header.Rows))
        if min(box.right - box.left, box.bottom - box.top) < _SMALLEST_REGION_PX:
            continue
        # A region that lies mostly outside was tagged before the picture was scaled down.
        if box.area > (right - left) * (bottom - top) / 2:
            boxes.append(box)
    return boxes
