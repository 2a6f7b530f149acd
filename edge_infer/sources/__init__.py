"""Reads video, DICOM and stills as grey frames with times."""

from edge_infer.sources.clip import Clip
from edge_infer.sources.files import InputFile, open_video
from edge_infer.sources.frame import Box, Frame
from edge_infer.sources.listing import PassedOver, expand_folders, list_scans

__all__ = ["Box", "Clip", "Frame", "InputFile", "PassedOver", "expand_folders", "list_scans", "open_video"]
