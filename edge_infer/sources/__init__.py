"""Reads video, DICOM and stills as grey frames with times."""

from edge_infer.sources.clip import Clip, Frame
from edge_infer.sources.files import expand_folders, list_scans, open_video

__all__ = ["Clip", "Frame", "expand_folders", "list_scans", "open_video"]
