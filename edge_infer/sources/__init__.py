"""Reads video, DICOM and stills as grey frames with times."""

from edge_infer.sources.clip import Clip
from edge_infer.sources.files import InputFile, expand_folders, list_scans, open_video
from edge_infer.sources.frame import Box, Frame

__all__ = ["Box", "Clip", "Frame", "InputFile", "expand_folders", "list_scans", "open_video"]
