"""Who counts as one patient. Splits, thresholds and confidence intervals all go by this rule."""

from collections.abc import Sequence
from typing import NamedTuple

from edge_infer.data.patient_ids import first_spellings, is_blank


class Identity(NamedTuple):
    """What is known of whose a file is."""

    content: str  # equal for copies of a picture
    named: str | None  # the patient in the label table
    tagged: str | None  # the patient in the file's DICOM tag

    @property
    def anonymous(self) -> bool:
        return is_blank(self.named) and not self.tagged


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

    files = [file._replace(named=None) if is_blank(file.named) else file for file in files]
    spellings = first_spellings(patient for file in files for patient in (file.named, file.tagged) if patient)
    # The table overrides a tag, which anonymisers often share out, unless some file has only that tag to go by.
    needed_tags = {spellings[file.tagged] for file in files if file.tagged and not file.named}
    for content, named, tagged in files:
        if named:
            parents[root(content)] = root(f"patient {spellings[named]}")
        if tagged and spellings[tagged] in needed_tags:
            parents[root(content)] = root(f"patient {spellings[tagged]}")
    return [root(file.content) for file in files]
