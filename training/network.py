"""A timm backbone on grey pixels."""

from typing import Any

import timm
import torch
from torch import nn

from edge_infer.errors import ModelError, UsageError


class Backbone(nn.Module):
    """Maps uint8 pixels (batch, 1, size, size) to penultimate features (batch, width), or to `outputs` logits."""

    def __init__(self, name: str, size_px: int, pretrained: bool, outputs: int = 0) -> None:
        super().__init__()
        config = _find_in_timm(name)
        sized: dict[str, Any] = {"img_size": size_px} if config and config.fixed_input_size else {}
        try:
            self.body = timm.create_model(name, pretrained=pretrained, in_chans=1, num_classes=outputs, **sized)
        except Exception as error:  # the hub's client raises many types
            hint = "; connect once to fetch its weights, or pass --no-pretrained" if pretrained else ""
            raise ModelError(f"cannot create {name} ({str(error).partition(chr(10))[0]}){hint}") from error
        try:
            with torch.no_grad():
                self.width: int = self.eval()(torch.zeros(1, 1, size_px, size_px)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"{name} cannot take pictures of {size_px} px; choose another --size") from error

    def early_layers(self) -> list[nn.Module]:
        """The layers up to the last whose maps are a quarter of the input's size, or larger."""
        stages = [stage["module"] for stage in getattr(self.body, "feature_info", ()) if stage["reduction"] <= 4]
        if not stages:
            raise UsageError("this backbone has no layers at a quarter of its input's size; leave out --freeze-early")
        layers = [layer for layer in self.body.modules() if _holds_weights(layer)]
        last = set(self.body.get_submodule(stages[-1]).modules())
        return layers[: max(at for at, layer in enumerate(layers) if layer in last) + 1]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        # Folding this into the stem's weights would change what its zero padding means.
        features: torch.Tensor = self.body(pixels.float() * (2 / 255) - 1)
        return features


def _holds_weights(layer: nn.Module) -> bool:
    return next(layer.parameters(recurse=False), None) is not None


def _find_in_timm(name: str) -> Any:
    # Only timm's own architectures, so that a name in a checkpoint can never fetch anything.
    if ":" in name or not timm.is_model(name):
        raise UsageError(f"{name!r} is not a timm model; try efficientnet_b0, or see timm.list_models()")
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UsageError(f"{name!r} names weights that timm does not have") from error
