"""The settings of a view classifier's training."""

from dataclasses import dataclass

from edge_infer.errors import UsageError


@dataclass(frozen=True)
class Recipe:
    """The defaults are the recipe of arXiv:2308.16483, plus scanner augmentation."""

    backbone: str = "efficientnet_b3"
    pretrained: bool = True
    size_px: int = 224
    epochs: int = 200
    batch_size: int = 32
    learning_rate: float = 1e-3
    label_smoothing: float = 0.1
    frames_per_clip: int = 8  # drawn afresh in each epoch
    scanner_augmentation: bool = True
    synthetic_unknowns: float = 0.0  # share of training frames that are scrambled into no view at all
    unknown: tuple[str, ...] = ()  # labels that do not become views
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {
            "size_px": (32, 1024),
            "epochs": (0, 100_000),
            "batch_size": (2, 65_536),
            "learning_rate": (1e-9, 1),
            "label_smoothing": (0, 0.9),
            "frames_per_clip": (1, 10_000),
            "synthetic_unknowns": (0, 0.9),
            "seed": (0, 2**32 - 1),
        }
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise UsageError(f"{name} is {getattr(self, name)}; expected {low} to {high}")

    def is_unknown(self, label: str) -> bool:
        """A view called "unknown" would read as a rejection, so that label always counts."""
        return label.casefold() in {"unknown", *(name.casefold() for name in self.unknown)}
