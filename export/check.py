"""Checks that an exported model decides as its checkpoint does."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from edge_infer.arrays import Picture
from edge_infer.backends import load_backend
from edge_infer.errors import ModelError
from edge_infer.model_folder import ModelFolder

# How far rounding alone may move a distance.
FLOAT32_TOLERANCE = 0.002
HALF_WEIGHTS_TOLERANCE = 0.05


def check_against_checkpoint(
    model: ModelFolder[Any], backbone: torch.nn.Module, inputs: Iterable[Picture], tolerance: float
) -> dict[str, Any]:
    """Run real frames through the runtime's backend, and through torch and the float64 reference.

    Raises ModelError if the typical frame's distances move by more than `tolerance`, or if any frame's
    decision changes. The one excuse is a tie, which a move within `tolerance` decides the other way.
    """
    backend = load_backend(model.network(), model.manifest.fitted_by)
    batch = np.stack(list(inputs))
    exported = np.concatenate([backend.infer(pixels[None])["distances"] for pixels in batch])
    with torch.no_grad():
        features = torch.cat([backbone(part) for part in torch.from_numpy(batch)[:, None].split(8)])
    expected = model.head.scorer.distances(features.numpy())

    ours, theirs = model.manifest.scorer.decide(exported), model.manifest.scorer.decide(expected)
    moved = (np.abs(exported - expected) / (np.abs(expected) + model.network().score_scale)).max(axis=1)
    changed = (ours != theirs) & ~(moved <= tolerance)
    if changed.any() or not np.median(moved) <= tolerance:
        raise ModelError(
            f"the exported model differs from its checkpoint: {changed.sum()} of {len(batch)} decisions changed, "
            f"and distances moved by {np.median(moved):.1%} where {tolerance:.1%} is allowed. Nothing was written; "
            "try float32 weights, or another backbone"
        )
    return {
        "frames": len(batch),
        "ties_changed": int((ours != theirs).sum()),
        "median_distance_error": float(np.median(moved)),
    }
