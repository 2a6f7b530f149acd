import pytest

from edge_infer.data.patient_ids import is_rounded
from edge_infer.data.patients import Identity, patient_keys


def groups(*files):
    keys = patient_keys([Identity(*file) for file in files])
    return [keys.index(key) for key in keys]


def test_the_table_overrides_a_tag_that_an_anonymiser_shared_out():
    assert groups(("a", "p1", "ANON"), ("b", "p2", "ANON"), ("c", "P1", None)) == [0, 1, 0]


def test_a_tag_counts_once_some_file_has_nothing_else():
    assert groups(("a", "p1", "17"), ("b", None, "17"), ("c", None, None), ("d", None, None)) == [0, 0, 2, 3]


def test_a_copy_joins_the_patients_that_it_stands_under():
    assert groups(("a", "p1", None), ("b", "p2", None), ("a", "p2", None), ("c", "p3", None)) == [0, 0, 0, 3]


def named(*patients):
    return groups(*((str(at), patient, None) for at, patient in enumerate(patients)))


@pytest.mark.parametrize(
    "spellings",
    [
        ["17", "17.0", "0017", "17,00", "017.", "'0017", '="0017"', "1.7E+01", "1.700000000000000000e+01", "\u200b17"],
        ["1234567", "1,234,567", "1 234 567", "1,234,567.0", "\uff11234567"],
        ["100000", "1e+05"],
        ["Ab 1", "ab  1", "AB\xa01"],
    ],
)
def test_spellings_of_one_id(spellings):
    assert named(*spellings) == [0] * len(spellings)


def test_ids_that_only_look_alike():
    ids = ["17", "170", "17.5", "1.1", "1.10", "p17", "p017", "17e1", "0", "1e+05", "100001", "1,000", "1"]
    ids += ["9007199254740992", "9007199254740993"]  # one number, as floats
    assert named(*ids) == list(range(len(ids)))


def test_a_rounded_id_takes_in_those_that_round_to_it():
    assert named("123456789012", "1.23457E+11", "123457499999", "123457500000", "1,23457E+11") == [0, 0, 0, 3, 0]


@pytest.mark.parametrize(("cell", "whole"), [("1.23457E11", "123456789012"), ("1.23E+08", "123456789")])
def test_a_long_id_is_rounded_with_or_without_a_plus(cell, whole):
    assert is_rounded(cell)
    assert named(cell, whole) == [0, 0]


def test_a_short_id_with_an_exponent_is_exact():
    assert not is_rounded("1.7E+02")
    assert named("1.7E+02", "168", "170", "171", "1.7e2") == [0, 1, 0, 3, 0]


def test_a_stand_in_names_nobody_and_a_tag_is_spelt_as_freely():
    assert named("NA", "NA", "#N/A", "nan") == [0, 1, 2, 3]
    assert groups(("a", "17.0", None), ("b", "NA", "0017"), ("c", "NA", "18")) == [0, 0, 2]
