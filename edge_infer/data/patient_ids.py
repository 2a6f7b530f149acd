"""Tells which patient IDs are one, however a spreadsheet or a data frame has written them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_BLANKS = {"", "-", "--", ".", "?", "#n/a", "#ref!", "#value!", "<na>", "n/a", "na", "nan", "none", "null", "unknown"}
_AS_TEXT = re.compile(r"""^'|^="(?=.*"$)|"$""")  # how a spreadsheet is told to keep leading zeros
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([, ']\d{3})+(\.0*)?")
_NUMBER = re.compile(r"(\d{1,64})(?:[.,](\d{0,64}))?(?:e\+?(\d{1,2}))?")
_CODE = re.compile(r"\d+e\d+")  # with no point and no plus, 17E1 is more likely a name than a number
_LEAST_ROUNDED = 10**11  # below it, a spreadsheet keeps every digit, and 1e+05 is how R writes 100000
_LEAST_SHORTENED = 10**5  # a narrow column shortens a long ID to 1.23E+08, but has no cause to shorten 170


class _Number(NamedTuple):
    value: int
    step: int  # 1, or the power of ten that it was rounded to

    def rounded_to(self, step: int) -> "_Number":
        return _Number((self.value + step // 2) // step * step, step)


def is_blank(cell: str | None) -> bool:
    """Whether a table's cell names nobody."""
    return _plain(cell or "") in _BLANKS


def is_rounded(patient: str) -> bool:
    """Whether it has lost digits, as 1.23457E+11 has."""
    number = _as_number(_plain(patient))
    return number is not None and number.step > 1


def first_spellings(patients: Iterable[str]) -> dict[str, str]:
    """For each ID, the first of those that may be the same patient's. A rounded one takes in all that round to it."""
    meanings = {patient: _as_number(_plain(patient)) or _plain(patient) for patient in dict.fromkeys(patients)}
    rounded = {meaning for meaning in meanings.values() if isinstance(meaning, _Number) and meaning.step > 1}
    steps = sorted({number.step for number in rounded}, reverse=True)
    first: dict[_Number | str, str] = {}
    spellings = {}
    for patient, meaning in meanings.items():
        if isinstance(meaning, _Number):
            roundings = map(meaning.rounded_to, steps)
            meaning = next((number for number in roundings if number in rounded), meaning)
        spellings[patient] = first.setdefault(meaning, patient.casefold())
    return spellings


def _plain(patient: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", patient).casefold().split())
    visible = "".join(filter(str.isprintable, text))
    return _AS_TEXT.sub("", visible.strip())


def _as_number(text: str) -> _Number | None:
    """None unless it is a whole number."""
    if _THOUSANDS.fullmatch(text):
        text = re.sub("[, ']", "", text)
    if _CODE.fullmatch(text) or not (match := _NUMBER.fullmatch(text)):
        return None
    whole, fraction, exponent = match.groups("")
    digits, power = int(whole + fraction), int(exponent or 0) - len(fraction)
    if power < 0:
        value, rest = divmod(digits, 10**-power)
        return None if rest else _Number(value, 1)
    value = digits * 10**power
    least_rounded = _LEAST_SHORTENED if fraction else _LEAST_ROUNDED
    return _Number(value, 10**power if value >= least_rounded else 1)
