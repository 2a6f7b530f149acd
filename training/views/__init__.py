"""Training for the echo view classifier."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edge_infer.training.views.train import train_views

__all__ = ["train_views"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, since the simulator beside it needs no torch."""
    if name != "train_views":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from edge_infer.training.views.train import train_views

    return train_views
