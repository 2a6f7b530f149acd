"""The few-shot network: an encoder of films, and a learner that sets queries against a support set."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss, one_hot

from edge_infer.kernels.subspace_vote import fold_batch_norm
from edge_infer.kernels.subspace_vote.reference import Subspaces
from edge_infer.training.network import Backbone
from edge_infer.training.recipe import FewShotRecipe

_DSN_SEPARATION = 0.03


class Encoder(nn.Module):
    """From pixels to the features that the subspaces and the gate read. This is the part that is exported."""

    centre: Tensor

    def __init__(self, recipe: FewShotRecipe, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(recipe.backbone, recipe.size_px, pretrained, recipe.features)
        self.width, self._centred = self.backbone.width, recipe.centred
        self.register_buffer("centre", torch.zeros(1, self.width))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.finish(self.backbone(pixels))

    def finish(self, features: Tensor) -> Tensor:
        """Centred on the base classes, and scaled to a mean square of 1 (Wang et al. 2019), if the recipe says so."""
        if not self._centred:
            return features
        offsets = features.float() - self.centre
        lengths: Tensor = offsets.norm(dim=1, keepdim=True)
        return offsets / lengths * math.sqrt(self.width)


class SubspaceLayers(nn.Module):
    """Linear, batch norm, ReLU and linear for every subspace at once: (N, D) to (S, N, E)."""

    def __init__(self, count: int, width: int, hidden: int, embedding: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, count * hidden, bias=False)  # the norm would cancel a bias
        self.norm = nn.BatchNorm1d(count * hidden)
        self.second = nn.Parameter(torch.empty(count, embedding, hidden).uniform_(-1, 1) / math.sqrt(hidden))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.norm(self.first(features)).relu().unflatten(1, (len(self.second), -1))
        return torch.bmm(hidden.transpose(0, 1), self.second.mT)

    def overlap(self) -> Tensor:
        """The absolute cosine between first-layer weights, summed over all pairs of subspaces."""
        weights = self.first.weight.view(len(self.second), -1)
        products = weights @ weights.T
        lengths = products.diagonal().sqrt()
        return (products / lengths / lengths[:, None]).triu(1).abs().sum()

    def folded(self, scale: float) -> Subspaces:
        """The weights as the runtime takes them. A second bias would cancel in every distance, so it is zero."""
        count, embedding, hidden = self.second.shape
        norm = self.norm

        def array(tensor: Any, *shape: int) -> Any:
            return tensor.detach().cpu().reshape(count, *shape).numpy()

        statistics = (array(part, hidden) for part in (norm.running_mean, norm.running_var, norm.weight, norm.bias))
        first, bias = fold_batch_norm(array(self.first.weight, hidden, -1), array(0 * norm.bias, hidden), *statistics)
        second = array(self.second * scale, embedding, hidden)
        return Subspaces(first.astype("float32"), bias.astype("float32"), second, 0 * second[:, :, 0])


class XrayNetwork(nn.Module):
    """`recipe.method` chooses the learner. A support set is (S, ways, shots, E), and queries are (S, Q, E)."""

    def __init__(self, recipe: FewShotRecipe, base_classes: int, pretrained: bool) -> None:
        super().__init__()
        self.recipe, self.encoder = recipe, Encoder(recipe, pretrained)
        count = {"subspaces": recipe.subspaces, "protonet": 1, "dsn": 1}.get(recipe.method)
        self.layers = count and SubspaceLayers(count, self.encoder.width, recipe.hidden, recipe.embedding)
        self.classifier = nn.Linear(self.encoder.width, base_classes) if recipe.method == "classifier" else None
        # Scaling the embeddings stands for dividing the distances, so the runtime needs no temperature.
        self.scale = recipe.temperature ** (-0.5 if recipe.squared else -1)

    def embed(self, features: Tensor) -> Tensor:
        """From the backbone's features (N, D) to (S, N, E)."""
        features = self.encoder.finish(features).float()
        embeddings: Tensor = self.layers(features) if self.layers else features[None] / math.sqrt(features.shape[1])
        return embeddings * self.scale

    def log_shares(self, support: Tensor, queries: Tensor) -> Tensor:
        """Each subspace's log probabilities (S, Q, ways)."""
        prototypes = support.mean(dim=2)
        offsets = queries[:, :, None] - prototypes[:, None]
        distances = offsets.square().sum(dim=3)
        if self.recipe.method == "dsn":  # what is left after projecting on the class's own subspace
            distances = distances - torch.einsum("sqwe,swke->sqwk", offsets, _bases(support)).square().sum(dim=3)
        return (-distances if self.recipe.squared else -(distances + 1e-12).sqrt()).log_softmax(dim=2)

    def log_probabilities(self, support: Tensor, queries: Tensor) -> Tensor:
        """The soft vote (Q, ways)."""
        return self.log_shares(support, queries).logsumexp(dim=0) - math.log(len(support))

    def choose(self, support: Tensor, queries: Tensor) -> Tensor:
        """Each query's class. Under the hard rule, the soft vote settles a tie."""
        shares = self.log_shares(support, queries).exp()
        ballots = one_hot(shares.argmax(dim=2), shares.shape[2]).sum(dim=0) if self.recipe.vote == "hard" else 0
        return (shares.mean(dim=0) + ballots).argmax(dim=1)

    def episode_loss(self, features: Tensor) -> Tensor:
        """`features` is (ways, shots + queries, D), with each class's support first."""
        recipe, (ways, per_class, _) = self.recipe, features.shape
        embeddings = self.embed(features.flatten(0, 1)).unflatten(1, (ways, per_class))
        support = embeddings[:, :, : recipe.shots]
        targets = torch.arange(ways, device=features.device).repeat_interleave(per_class)
        losses = nll_loss(self.log_probabilities(support, embeddings.flatten(1, 2)), targets, reduction="none")
        on_support, on_queries = losses.view(ways, -1).split([recipe.shots, per_class - recipe.shots], dim=1)
        loss: Tensor = on_queries.mean()
        if recipe.method == "dsn":
            bases = _bases(support)[0]
            overlaps = torch.einsum("ake,ble->abkl", bases, bases).square().sum((2, 3))
            return loss + _DSN_SEPARATION * overlaps.triu(1).sum()
        if recipe.method == "subspaces" and self.layers:
            loss = loss + recipe.support_loss * on_support.mean()
            if recipe.discriminative_loss:
                loss = loss + recipe.discriminative_loss * self.layers.overlap()
        return loss

    def classification_loss(self, features: Tensor, targets: Tensor) -> Tensor:
        assert self.classifier
        return cross_entropy(self.classifier(self.encoder.finish(features).float()), targets, label_smoothing=0.1)


def _bases(support: Tensor) -> Tensor:
    """Each class's directions (S, ways, shots - 1, E), by truncated SVD (Simon et al. 2020)."""
    # Centred shots add up to zero. With that last direction in, the SVD's gradient would divide by zero.
    centred = (support - support.mean(dim=2, keepdim=True))[:, :, 1:]
    directions: Tensor = torch.linalg.svd(centred, full_matrices=False).Vh
    return directions
