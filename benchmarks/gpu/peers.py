"""Each head beside the best ways to write it in torch. A peer's first result is the one that is checked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from edge_infer.kernels.head import Head
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.subspace_vote import SubspaceHead
from tests.support.heads import gaussian_weights, random_features, subspace_weights


@dataclass(frozen=True)
class Problem:
    head: Head
    output: str
    features: np.ndarray
    peers: dict[str, Callable[[torch.Tensor], tuple[torch.Tensor, ...]]]


def mahalanobis(dtype: str, batch: int, device: str, width: int = 1536) -> Problem:
    """15 classes. Both peers whiten once."""
    means, whitening, draw = gaussian_weights(width, 15)
    kind, rounded = getattr(torch, dtype), whitening.astype(dtype)
    matrix = torch.as_tensor(rounded, device=device)
    centre = torch.tensor(means.mean(axis=0), dtype=torch.float32, device=device)
    centres = torch.tensor((means - means.mean(axis=0)) @ rounded.T.astype(float), dtype=torch.float32, device=device)
    lengths = centres.square().sum(1)

    def whiten(features: torch.Tensor) -> torch.Tensor:
        return ((features - centre).to(kind) @ matrix.T).float()

    def differences(features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        distances = (whiten(features)[:, None] - centres).square().sum(2)
        return distances, *distances.min(1)

    def expanded(features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        whitened = whiten(features)
        distances = torch.addmm(lengths, whitened, centres.T, alpha=-2) + whitened.square().sum(1, keepdim=True)
        return distances, *distances.min(1)

    peers = {"differences": differences, "expanded square": expanded}
    return Problem(MahalanobisHead(means, whitening, dtype=dtype), "distances", draw(batch).astype(dtype), peers)


def subspace_vote(dtype: str, batch: int, device: str, width: int = 1000, count: int = 30) -> Problem:
    """Subspaces of `width` -> 512 -> 64, and 3 classes."""
    weights, kind = subspace_weights(count, width, 512, 64, 3), getattr(torch, dtype)
    first, first_bias, second = (torch.as_tensor(array, device=device).to(kind) for array in weights[:3])
    prototypes = torch.as_tensor(weights[4] - weights[3][:, None], device=device)
    classes = torch.arange(3, device=device)

    def vote(hidden: torch.Tensor) -> tuple[torch.Tensor, ...]:
        distances = (torch.bmm(hidden, second.mT).float()[:, :, None] - prototypes[:, None]).square().sum(3)
        return (-distances).softmax(2).mean(0), (distances.argmin(2, keepdim=True) == classes).float().mean(0)

    def one_product(features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        hidden = torch.addmm(first_bias.flatten(), features, first.flatten(0, 1).T).relu()
        return vote(hidden.view(batch, count, 512).transpose(0, 1))

    def batched(features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return vote(torch.baddbmm(first_bias[:, None], features.expand(count, -1, -1), first.mT).relu())

    peers = {"one product": one_product, "batched products": batched}
    return Problem(SubspaceHead(*weights, dtype=dtype), "soft", random_features(batch, width).astype(dtype), peers)


PROBLEMS = {"mahalanobis": mahalanobis, "subspace-vote": subspace_vote}
