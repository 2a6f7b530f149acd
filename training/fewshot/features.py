"""Runs a backbone over films, and remembers the result for the next run on the same weights."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.random import Generator

from edge_infer.data.samples import Sample
from edge_infer.progress import Progress
from edge_infer.system.cores import usable_cores
from edge_infer.training.fewshot.data import film_inputs
from edge_infer.training.network import Backbone
from edge_infer.training.trainer import mixed_precision

_BATCH = 16
_KEPT_BACKBONES = 4
# By weights and size, then by film. Baselines and ablations share a frozen backbone, and nearly all of their time.
_remembered: dict[str, dict[str, torch.Tensor]] = {}


def load_pixels(samples: list[Sample], size_px: int, rng: Generator | None = None) -> torch.Tensor:
    """A batch (N, 1, size, size), augmented if `rng` is given."""
    draws = rng.spawn(len(samples)) if rng else [None] * len(samples)
    with ThreadPoolExecutor(usable_cores()) as pool:
        pictures = list(pool.map(lambda sample, draw: film_inputs(sample, size_px, [draw])[0], samples, draws))
    return torch.from_numpy(np.stack(pictures))[:, None]


@torch.no_grad()
def film_features(backbone: Backbone, samples: list[Sample], size_px: int, progress: Progress) -> torch.Tensor:
    """Features (N, D) on the CPU. The backbone must be in evaluation mode."""
    digest = hashlib.sha256(str(size_px).encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    known = _remembered[digest.hexdigest()] = _remembered.pop(digest.hexdigest(), {})
    if len(_remembered) > _KEPT_BACKBONES:
        del _remembered[next(iter(_remembered))]
    device = next(backbone.parameters()).device
    missing = [sample for sample in samples if sample.digest not in known]
    batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
    for batch in progress.track(batches, "Finding features", len(batches)):
        with mixed_precision(device):
            features = backbone(load_pixels(batch, size_px).to(device)).float().cpu()
        known.update(zip((sample.digest for sample in batch), features, strict=True))
    return torch.stack([known[sample.digest] for sample in samples])
