"""Echo view rejection and few-shot chest X-ray. Research software, not a cleared medical device."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this once, as it is imported, and otherwise reports usage over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "Camera",
    "ClipResult",
    "EdgeInferError",
    "Frame",
    "FrameResult",
    "InputError",
    "LiveResult",
    "ViewClassifier",
    "XrayClassifier",
    "XrayResult",
    "open_video",
]

if TYPE_CHECKING:
    from edge_infer.errors import EdgeInferError, InputError
    from edge_infer.live.sources import Camera
    from edge_infer.sources import Frame, open_video
    from edge_infer.views.classifier import ViewClassifier
    from edge_infer.views.results import ClipResult, FrameResult, LiveResult
    from edge_infer.xray.classifier import XrayClassifier
    from edge_infer.xray.results import XrayResult

# Imported on first use, so that the command line can set thread counts before NumPy loads.
_HOMES = {
    "Camera": "live.sources",
    "ClipResult": "views.results",
    "EdgeInferError": "errors",
    "Frame": "sources",
    "FrameResult": "views.results",
    "InputError": "errors",
    "LiveResult": "views.results",
    "ViewClassifier": "views.classifier",
    "XrayClassifier": "xray.classifier",
    "XrayResult": "xray.results",
    "open_video": "sources",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
