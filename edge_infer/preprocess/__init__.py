"""Turns a frame or a film into the backbone's input. Training, export and the runtime all call this."""

from edge_infer.preprocess.echo import Prepared, prepare, prepare_area, prepare_frame
from edge_infer.preprocess.scan_area import ScanArea, find_scan_area, locate_scan
from edge_infer.preprocess.xray import prepare_film

__all__ = [
    "Prepared",
    "ScanArea",
    "find_scan_area",
    "locate_scan",
    "prepare",
    "prepare_area",
    "prepare_film",
    "prepare_frame",
]
