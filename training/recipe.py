"""The settings of each kind of training."""

from dataclasses import dataclass
from typing import TypeVar

from edge_infer.data import UNKNOWN
from edge_infer.errors import UsageError

SIMULATED_FRAMES = 8000
TEST_EPISODES = 1000
PREVALENCE = 0.05  # at which a finding's precision is given
_SHARED_LIMITS = {"size_px": (32, 1024), "epochs": (0, 100_000), "learning_rate": (1e-9, 1), "seed": (0, 2**32 - 1)}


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
    outlier_exposure: bool = False  # their files are trained on, as one more class
    seed: int = 0
    simulated_frames: int = 0  # in each epoch. With hearts, 0 stands for `SIMULATED_FRAMES`.
    freeze_early: bool = False  # the layers down to a quarter of the input's size keep their weights
    bfloat16: bool = False  # on a CPU
    start_from: str | None = None  # a checkpoint that gives the first weights

    def __post_init__(self) -> None:
        limits: dict[str, tuple[float, float]] = {
            **_SHARED_LIMITS,
            "simulated_frames": (0, 10_000_000),
            "batch_size": (2, 65_536),
            "label_smoothing": (0, 0.9),
            "frames_per_clip": (1, 10_000),
            "synthetic_unknowns": (0, 0.9),
        }
        _check_limits(self, limits)

    @property
    def learns_unknowns(self) -> bool:
        return self.outlier_exposure or self.synthetic_unknowns > 0 or self.simulated_frames > 0

    def is_unknown(self, label: str) -> bool:
        """A view called "unknown" would read as a rejection, so that label always counts."""
        return label.casefold() in {UNKNOWN, *(name.casefold() for name in self.unknown)}


@dataclass(frozen=True)
class FewShotRecipe:
    """The defaults are the configuration of Kshitiz, Garg and Paul (2023)."""

    group: int | None = None  # of NIH's classes. With NIH's own table, None means 1.
    backbone: str = "tf_efficientnet_b7.ns_jft_in1k"
    pretrained: bool = True
    start_from: str | None = None  # a checkpoint that gives the backbone's weights
    frozen: bool = False
    size_px: int = 128
    features: int = 1000  # the backbone's own classifier gives these. With 0, its pooled features are used.
    centred: bool = False
    method: str = "subspaces"
    subspaces: int = 30
    hidden: int = 512
    embedding: int = 64
    squared: bool = True
    temperature: float = 1.0
    vote: str = "soft"
    support_loss: float = 1.0
    discriminative_loss: float = 1.0
    ways: int = 3
    shots: int = 5
    queries: int = 5  # of each class
    epochs: int = 80
    episodes: int = 1000  # in each epoch
    learning_rate: float = 1e-4
    seed: int = 0

    def __post_init__(self) -> None:
        limits: dict[str, tuple[float, float]] = {
            **_SHARED_LIMITS,
            "features": (0, 8192),
            "subspaces": (1, 256),
            "hidden": (1, 4096),
            "embedding": (1, 1024),
            "temperature": (1e-3, 1e4),
            "support_loss": (0, 1000),
            "discriminative_loss": (0, 1000),
            "ways": (2, 100),
            "shots": (2 if self.method == "dsn" else 1, 100),
            "queries": (1, 100),
            "episodes": (1, 1_000_000),
        }
        _check_limits(self, limits)
        methods = ("subspaces", "protonet", "dsn", "classifier", "nearest-mean")
        for name, known in (("method", methods), ("vote", ("soft", "hard"))):
            if getattr(self, name) not in known:
                raise UsageError(f"{name} is {getattr(self, name)!r}; expected one of {', '.join(known)}")
        if self.group not in (None, 1, 2, 3, 4, 5):
            raise UsageError(f"the group is {self.group}; expected 1 to 5")


def _check_limits(recipe: object, limits: dict[str, tuple[float, float]]) -> None:
    for name, (low, high) in limits.items():
        if not low <= getattr(recipe, name) <= high:
            raise UsageError(f"{name} is {getattr(recipe, name)}; expected {low} to {high}")


AnyRecipe = TypeVar("AnyRecipe", Recipe, FewShotRecipe)
