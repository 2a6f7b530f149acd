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
