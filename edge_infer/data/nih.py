"""NIH ChestX-ray14's label table, and the five groups of classes in the few-shot paper's Table 3."""

import os
from pathlib import Path

from edge_infer.errors import UsageError

TABLE_NAMES = ("Data_Entry_2017.csv", "Data_Entry_2017_v2020.csv")
COLUMNS = ("image index", "finding labels", "patient id")  # its two releases differ only in other columns

_TESTED = {
    1: ("Fibrosis", "Hernia", "Pneumonia"),
    2: ("Mass", "Nodule", "Pleural_Thickening"),
    3: ("Cardiomegaly", "Edema", "Emphysema"),
    4: ("Consolidation", "Effusion", "Pneumothorax"),
    5: ("Atelectasis", "Infiltration", "No Finding"),
}
_VALIDATED = {1: ("Atelectasis", "Consolidation", "Pleural_Thickening")} | {n: _TESTED[n - 1] for n in range(2, 6)}
CLASSES = frozenset(name for names in _TESTED.values() for name in names)


def is_its_header(header: list[str]) -> bool:
    return set(COLUMNS) <= set(header)


def split_of(label: str, group: int) -> str:
    """The role that a class has in a group."""
    if group not in _TESTED:
        raise UsageError(f"the group is {group}; expected 1 to 5")
    if label not in CLASSES:
        raise UsageError(f"the groups are of NIH's 15 classes, and {label!r} is none of them; leave out --group")
    return "test" if label in _TESTED[group] else "val" if label in _VALIDATED[group] else "train"


def find_images(folder: Path) -> dict[str, Path]:
    """By name, the PNGs below the table. NIH's archives unpack into folders called `images`, and those win."""
    found = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name.endswith(".png")]
    return {path.name: path for path in sorted(found, key=lambda path: (path.parent.name == "images", path))}
