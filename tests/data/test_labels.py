import pytest

from edge_infer.data.labels import LabelledFile, read_labels
from edge_infer.errors import UsageError


@pytest.fixture
def root(tmp_path):
    for name in ("A2C/a.png", "A4C/deep/b.avi"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(b"x")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "path,label,patient,split\nA2C/a.png,A2C,p1,train\nA4C/deep/b.avi,A4C,p2,val",
        "\ufeffPath;Label;Patient;Split\r\nA2C\\a.png;A2C ;P1;Train\r\n;;;\r\nA4C\\deep\\b.avi;A4C;p2;validation\r\n",
        'Echo labels, 2024\n\nsplit\tnote\tpatient\tlabel\tpath\ntrain\t"a\nb"\tp1\tA2C\tA2C/a.png\n'
        "val\t\tp2\tA4C\tA4C/deep/b.avi",
    ],
)
def test_spreadsheet_forms_read_as_the_clean_table(root, text):
    (root / "labels.csv").write_bytes(text.encode())
    expected = [
        LabelledFile(root / "A2C/a.png", "A2C", "p1", "train"),
        LabelledFile(root / "A4C/deep/b.avi", "A4C", "p2", "val"),
    ]
    assert read_labels(root / "labels.csv") == read_labels(root) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file,class\nA2C/a.png,A2C", "no header row"),
        (b"path,label\n", "lists no scans"),
        (b"path,label\nA2C/a.png,A2C\nA2C/gone.png,A2C", "line 3: 'A2C/gone.png' is not a file"),
        (b"path,label\nA2C/a.png,", "line 2: has no label"),
        (b"path,label\nA2C/a.png,A2C,zoomed", "3 cells under 2 headings"),
        (b"path,label,split\nA2C/a.png,A2C,fold1", "'fold1'"),
        (b"path,label,patient_id\nA2C/a.png,A2C,1", "none named 'patient'"),
        (b"path,label\nA2C/a.png,A2C\nA4C/deep/b.avi,a2c", "differ only in case"),
        (b"path,label,set\nA2C/a.png,A2C,test", "'set' holds splits"),
        (b'path,label,note\nA2C/a.png,A2C,"poor\nA4C/deep/b.avi,A4C,', "swallows the rows"),
        (b"path,label\nA2C/a.png,caf\xe9", "CSV UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(root, content, cause):
    (root / "t.csv").write_bytes(content)
    with pytest.raises(UsageError, match=f"t.csv.*{cause}"):
        read_labels(root / "t.csv")


def test_folder_for_each_class(root):
    assert [file.label for file in read_labels(root)] == ["A2C", "A4C"]
    (root / "PLAX").mkdir()
    with pytest.raises(UsageError, match="PLAX: holds no video"):
        read_labels(root)
    (root / "A4C" / "deep").rename(root / "A4C" / "test")
    with pytest.raises(UsageError, match="a split and no class"):
        read_labels(root)
