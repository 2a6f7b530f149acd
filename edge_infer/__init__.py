"""Echo view rejection and few-shot chest X-ray. Research software, not a cleared medical device."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from edge_infer.system.version import __version__ as __version__

# ONNX Runtime reads this once, as it is imported, and otherwise reports usage over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from edge_infer.archive import run_files as run_files
    from edge_infer.doctor import diagnose as diagnose
    from edge_infer.errors import EdgeInferError as EdgeInferError
    from edge_infer.errors import InputError as InputError
    from edge_infer.export.build import build as build
    from edge_infer.export.checkpoints import export_model as export_model
    from edge_infer.sources import Frame as Frame
    from edge_infer.sources import open_video as open_video
    from edge_infer.sources.camera import Camera as Camera
    from edge_infer.tasks import calibrate as calibrate
    from edge_infer.training.evaluation import evaluate as evaluate
    from edge_infer.training.evaluation.folds import cross_validate as cross_validate
    from edge_infer.training.fewshot.train import train_fewshot as train_fewshot
    from edge_infer.training.recipe import FewShotRecipe as FewShotRecipe
    from edge_infer.training.recipe import Recipe as Recipe
    from edge_infer.training.views.simulation import simulate as simulate
    from edge_infer.training.views.train import train_views as train_views
    from edge_infer.views.classifier import ViewClassifier as ViewClassifier
    from edge_infer.views.results import ClipResult as ClipResult
    from edge_infer.views.results import FrameResult as FrameResult
    from edge_infer.views.results import LiveResult as LiveResult
    from edge_infer.xray.classifier import XrayClassifier as XrayClassifier
    from edge_infer.xray.enroll import enroll as enroll
    from edge_infer.xray.results import XrayResult as XrayResult

_NEED_TRAIN_EXTRA = ("cross_validate", "export_model", "simulate", "train_fewshot", "train_views")
# Each name is imported on first use. So only training and export need torch, and the command line can set thread
# counts before NumPy loads.
_HOMES = {
    "Camera": "sources.camera",
    "ClipResult": "views.results",
    "EdgeInferError": "errors",
    "FewShotRecipe": "training.recipe",
    "Frame": "sources",
    "FrameResult": "views.results",
    "InputError": "errors",
    "LiveResult": "views.results",
    "Recipe": "training.recipe",
    "ViewClassifier": "views.classifier",
    "XrayClassifier": "xray.classifier",
    "XrayResult": "xray.results",
    "build": "export.build",
    "calibrate": "tasks",
    "cross_validate": "training.evaluation.folds",
    "diagnose": "doctor",
    "enroll": "xray.enroll",
    "evaluate": "training.evaluation",
    "export_model": "export.checkpoints",
    "open_video": "sources",
    "run_files": "archive",
    "simulate": "training.views.simulation",
    "train_fewshot": "training.fewshot.train",
    "train_views": "training.views.train",
}
__all__ = [name for name in _HOMES if name not in _NEED_TRAIN_EXTRA]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
