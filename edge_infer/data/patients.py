"""Who counts as one patient. Splits, thresholds and confidence intervals all go by this rule."""

from collections.abc import Sequence
from typing import NamedTuple


class Identity(NamedTuple):
    """What is known of whose a file is."""

    content: str  # equal for copies of a picture
    named: str | None  # the patient in the label table
    tagged: str | None  # the patient in the file's DICOM tag

    @property
    def anonymous(self) -> bool:
        return not (self.named or self.tagged)


def patient_keys(files: Sequence[Identity]) -> list[str]:
    """For each file, a key that all files of its patient share. Never show or store one.

    A file with no patient counts as its own. Copies of a picture join the patients that they stand under.
    """
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = parents[parent]
            key = parent
        return key

    # The table overrides a tag, which anonymisers often share out, unless some file has only that tag to go by.
    needed_tags = {file.tagged for file in files if not file.named}
    for content, named, tagged in files:
        for patient in (named, tagged if tagged in needed_tags else None):
            if patient:
                parents[root(content)] = root(f"patient {patient.casefold()}")
    return [root(file.content) for file in files]
