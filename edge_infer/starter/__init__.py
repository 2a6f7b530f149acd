"""The models that ship inside the package. MODEL_CARD.md gives their terms and limits."""

from pathlib import Path

VIEWS = Path(__file__).parent / "views"
XRAY = Path(__file__).with_name("xray")
