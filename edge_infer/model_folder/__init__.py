"""A deployable model: manifest.json, backbone.onnx and head.safetensors. docs/model-folder.md gives the format."""

from edge_infer.model_folder.folder import CHECKPOINT, MODEL_FILES, ModelFolder
from edge_infer.model_folder.heads import ViewHead, XrayHead
from edge_infer.model_folder.loading import LoadedModel, Observer
from edge_infer.model_folder.manifest import Manifest

__all__ = ["CHECKPOINT", "MODEL_FILES", "LoadedModel", "Manifest", "ModelFolder", "Observer", "ViewHead", "XrayHead"]
