"""Reads labelled data: a folder for each class, or a table."""

import csv
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edge_infer.data import nih
from edge_infer.data.patient_ids import is_rounded
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.sources import list_scans

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("cal", "calibration"), "calibration"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COLUMNS = ("path", "label", "patient", "split", "source")
MOST_TABLE_BYTES = 2**28


@dataclass(frozen=True)
class LabelledFile:
    """One row of a label table."""

    path: Path
    label: str
    patient: str | None = None
    split: str | None = None  # train, val, calibration or test
    source: str | None = None  # a scanner or a site, to split an evaluation by
    from_nih: bool = False  # the row is of NIH's own table


def read_labels(data: Path, progress: Progress = SILENT) -> list[LabelledFile]:
    """Read a folder that holds a folder for each class, a table with `path` and `label` columns, or NIH's table."""
    table = _find_table(data)
    files = _read_table(table, ("path", "label"), progress) if table else _read_folders(data)
    if not files:
        raise UsageError(f"{data}: lists no scans; expected a folder for each class, or a table with rows")
    _refuse_near_twins(data, (file.label for file in files))
    return files


def read_unlabelled(data: Path, progress: Progress = SILENT) -> list[LabelledFile]:
    """Every scan below a folder, or in a table with a `path` column."""
    if table := _find_table(data):
        files = _read_table(table, ("path",), progress)
    else:
        files = [LabelledFile(path, "") for path in list_scans(data).scans]
    if not files:
        raise UsageError(f"{data}: lists no scans")
    return files


def _find_table(data: Path) -> Path | None:
    """`data` itself, or the table in that folder. Passing over one would lose its patients without a word."""
    if not data.exists():
        raise UsageError(f"{data}: does not exist")
    candidates = [data / name for name in ("labels.csv", *nih.TABLE_NAMES)] if data.is_dir() else [data]
    return next((path for path in candidates if path.exists()), None)


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _read_folders(root: Path) -> list[LabelledFile]:
    files, scans = [], list_scans(root).scans
    for path in scans:
        folders = path.relative_to(root).parts[:-1]
        if not folders:
            raise UsageError(f"{path}: has no label; move it into a folder named after its class")
        if split := next((name for name in folders if name.lower() in _SPLITS), None):
            raise UsageError(f"{path}: lies in {split!r}, a split and no class; give a table with a split column")
        files.append(LabelledFile(path, _clean(folders[0])))
    filled = {path.relative_to(root).parts[0] for path in scans}
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and folder.name[0] != "." and folder.name not in filled:
            raise UsageError(f"{folder}: holds no video, image or DICOM file; add some, or remove the folder")
    return files


def _read_table(table: Path, required: tuple[str, ...], progress: Progress) -> list[LabelledFile]:
    if (size := table.stat().st_size) > MOST_TABLE_BYTES:
        raise UsageError(f"{table}: has {size:,} bytes, and a label table may have {MOST_TABLE_BYTES:,}; is it one?")
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        header, rows = _find_header(table, lines, required)
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{table}: is not UTF-8 CSV; save it as 'CSV UTF-8' ({error})") from error
    if nih.is_its_header(header):
        return _read_nih(table, [dict(zip(header, cells, strict=False)) for _, cells in rows], progress)
    _check_header(table, header, [cells for _, cells in rows])
    files = []
    for line, cells in rows:
        if any(cell.strip() for cell in cells):
            where = f"{table}, line {line}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UsageError(f"{where}: has {len(cells)} cells under {len(header)} headings")
            files.append(_read_row(where, table.parent, dict(zip(header, cells, strict=False)), required))
    if rounded := sum(is_rounded(file.patient or "") for file in files):
        progress.note(
            f"{table}: a spreadsheet has rounded {rounded} of the patient cells, as in 1.2E+11. Patients whose IDs "
            "round alike are kept together, and count as one. Export the column again, as text."
        )
    return files


def _read_nih(table: Path, rows: list[dict[str, str]], progress: Progress) -> list[LabelledFile]:
    """The rows with one finding. Many users hold only some of NIH's twelve archives, so absent images are counted."""
    images = nih.find_images(table.parent)
    cells = [[_clean(row.get(column, "")) for column in nih.COLUMNS] for row in rows]
    single = [(name, label, patient) for name, label, patient in cells if name and label and "|" not in label]
    files = []
    for name, label, patient in single:
        if name in images:
            label = label.replace("Pleural Thickening", "Pleural_Thickening")
            files.append(LabelledFile(images[name], label, patient or None, from_nih=True))
    progress.note(f"{table.name}: {len(single)} rows have one finding, and {len(files)} of their images are here.")
    return files


def _find_header(
    table: Path, lines: list[str], required: tuple[str, ...]
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The headings in lower case, and the rows below them with their line numbers."""
    for start, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [_clean(cell).lower() for cell in cells]
            if set(required) <= set(header) or nih.is_its_header(header):
                reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                rows = [(start + 1 + reader.line_num, cells) for cells in reader]
                for end, cells in rows:
                    # A note may run over several lines, but not over whole rows.
                    if any(part.count(delimiter) >= len(header) - 1 for cell in cells for part in cell.split("\n")[1:]):
                        raise UsageError(f"{table}, line {end}: a quote opened above swallows the rows up to here")
                return header, rows
    raise UsageError(f"{table}: has no header row with the columns {' and '.join(map(repr, required))}")


def _check_header(table: Path, header: list[str], rows: list[list[str]]) -> None:
    """Refuse columns that look as if they were meant to count, since ignoring them would mix the splits."""
    for position, name in enumerate(header):
        if name in _COLUMNS and header.count(name) > 1:
            raise UsageError(f"{table}: has two columns named {name!r}; remove one")
        values = {_clean(cells[position]).lower() for cells in rows if position < len(cells)} - {""}
        if "split" not in header and values and values <= _SPLITS.keys():
            raise UsageError(f"{table}: the column {name!r} holds splits; name it 'split'")
        if "patient" not in header and "patient" in name:
            raise UsageError(
                f"{table}: has a column {name!r} but none named 'patient'; "
                "rename it if it identifies the patient, and otherwise remove it or add one that does"
            )


def _read_row(where: str, folder: Path, row: dict[str, str], required: tuple[str, ...]) -> LabelledFile:
    name = row.get("path", "").strip().replace("\\", "/")
    label, patient, split, source = (_clean(row.get(column, "")) for column in _COLUMNS[1:])
    if not name or ("label" in required and not label):
        raise UsageError(f"{where}: has no {'label' if name else 'path'}")
    if not (folder / name).is_file():
        raise UsageError(f"{where}: {name!r} is not a file; paths are relative to the table")
    if split and split.lower() not in _SPLITS:
        raise UsageError(f"{where}: the split is {split!r}; expected train, val, calibration or test")
    return LabelledFile(folder / name, label, patient.casefold() or None, _SPLITS.get(split.lower()), source or None)


def _refuse_near_twins(data: Path, labels: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise UsageError(f"{data}: the labels {other!r} and {label!r} differ only in case; use one spelling")
