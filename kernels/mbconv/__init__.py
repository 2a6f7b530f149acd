"""EfficientNet's backbone, with each of its inverted-residual blocks fused.

    expand (1 x 1) -> SiLU -> depthwise -> SiLU -> gate from the map's mean -> project (1 x 1) -> + input

`description` holds the weights, `reference` defines the result, and `cpu` and `gpu` compute it fast.
"""

from edge_infer.kernels.mbconv.description import Block, Dense, EfficientNet, Spatial

__all__ = ["Block", "Dense", "EfficientNet", "Spatial"]
