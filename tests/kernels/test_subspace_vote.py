import numpy as np
import onnx
import pytest
import torch
from torch import nn

from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.kernels.subspace_vote import SubspaceHead, fold_batch_norm
from tests.support.heads import random_features, subspace_weights


@pytest.mark.parametrize("squared", [True, False])
@torch.no_grad()
def test_reference_matches_torch_layers_with_batch_norm(squared):
    torch.manual_seed(0)
    nets = [nn.Sequential(nn.Linear(20, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Linear(12, 6)) for _ in range(5)]
    for net in nets:
        nn.init.normal_(net[1].weight), nn.init.normal_(net[1].bias)
        net(3 * torch.randn(50, 20) + 1)
    features, prototypes = torch.randn(9, 20), torch.randn(5, 4, 6)
    distances = torch.cdist(torch.stack([net.eval()(features) for net in nets]), prototypes) ** (1 + squared)

    def stacked(name):
        return np.stack([net.state_dict()[name] for net in nets])

    names = ("0.weight", "0.bias", "1.running_mean", "1.running_var", "1.weight", "1.bias")
    first = fold_batch_norm(*map(stacked, names))
    head = SubspaceHead(*first, stacked("3.weight"), stacked("3.bias"), prototypes.numpy(), squared=squared)
    votes = head.reference(features.numpy())
    np.testing.assert_allclose(votes["soft"], (-distances).softmax(2).mean(0), atol=1e-5)
    np.testing.assert_allclose(votes["hard"], nn.functional.one_hot(distances.argmin(2), 4).double().mean(0))


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("batch", [1, 7])
def test_onnx_matches_the_reference_and_keeps_a_nan_to_its_row(squared, batch):
    head, features = SubspaceHead(*subspace_weights(7, 45, 33, 10, 3), squared=squared), random_features(batch, 45)
    features[3:4, 5] = np.nan
    onnx.checker.check_model(onnx.load_from_string(head.onnx_graph()), full_check=True)
    votes, expected = OnnxSession(head.onnx_graph(), threads=1).outputs(features), head.reference(features)
    for name in head.outputs:
        np.testing.assert_allclose(votes[name], expected[name], rtol=1e-4, equal_nan=True)
        assert np.flatnonzero(np.isnan(votes[name]).any(axis=1)).tolist() == [3][: batch // 7]


def test_bad_weights_are_refused():
    first, *others, prototypes = subspace_weights(7, 45, 33, 10, 3)
    with pytest.raises(ValueError, match=r"prototypes has shape \(3, 7, 10\); expected \(7, classes, 10\)"):
        SubspaceHead(first, *others, prototypes.swapaxes(0, 1))
    with pytest.raises(ValueError, match="first holds values that are not finite"):
        SubspaceHead(1e7 * first, *others, prototypes, dtype=np.float16)
    with pytest.raises(ValueError, match="expected float16 or float32"):
        SubspaceHead(first, *others, prototypes, dtype=np.int8)
