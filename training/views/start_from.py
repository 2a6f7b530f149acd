"""Starts a view classifier from an earlier checkpoint's weights."""

from os import PathLike
from pathlib import Path

import torch

from edge_infer.errors import UsageError
from edge_infer.progress import Progress
from edge_infer.training.recipe import Recipe
from edge_infer.training.views.checkpoint import ViewCheckpoint, ViewNetwork


def earlier_splits(recipe: Recipe, data: str | PathLike[str] | None, progress: Progress) -> dict[str, str]:
    """By digest, the splits of the checkpoint to start from. Whoever it trained on must not set a threshold now."""
    if not recipe.start_from:
        return {}
    source = ViewCheckpoint.read(Path(recipe.start_from))
    if source.recipe.backbone != recipe.backbone:
        raise UsageError(f"{recipe.start_from}: was trained with --backbone {source.recipe.backbone}; give the same")
    return source.splits_in(data, progress)


def take_weights(network: ViewNetwork, checkpoint: ViewCheckpoint, folder: Path, progress: Progress) -> None:
    """The backbone, and the classifier's rows for the classes that both have."""
    source = ViewCheckpoint.read(folder)
    trained, _ = source.best_network(folder, progress)
    try:
        network.backbone.load_state_dict(trained.backbone.state_dict())
    except RuntimeError as error:
        raise UsageError(f"{folder}: was trained with --size {source.recipe.size_px}; give the same") from error
    with torch.no_grad():
        for row, name in enumerate(checkpoint.outputs):
            if name in source.outputs:
                network.classifier.weight[row] = trained.classifier.weight[source.outputs.index(name)]
                network.classifier.bias[row] = trained.classifier.bias[source.outputs.index(name)]
    if source.data and (absent := len(source.splits.keys() - checkpoint.splits.keys())):
        progress.note(f"{folder} used {absent} files that are not in this data. Keep their patients out of it.")
