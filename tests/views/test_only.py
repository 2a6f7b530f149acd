import json

import pytest

from edge_infer import ViewClassifier
from edge_infer.errors import UsageError
from tests.support.scans import cli, scan, scans, write_video


@pytest.fixture(scope="module")
def four_only(model_path):
    with ViewClassifier.load(model_path, "onnxruntime", only=["FOUR"]) as classifier:
        yield classifier


def test_another_known_view_is_not_wanted_and_an_unknown_one_stays_unknown(four_only):
    wanted, other, unknown = (four_only.predict(frame) for frame in (scan("four"), scan("two"), scan("four")[::-1]))
    assert (wanted.view, unknown.reason) == ("four", "unknown_view")
    assert (other.view, other.accepted, other.reason, other.best_view) == (None, False, "not_wanted", "two")
    assert (four_only.wanted, four_only.classes, other.word) == (("four",), ("four", "two"), "not wanted")


def test_a_stream_accepts_the_same_frames_of_the_wanted_view(model, four_only):
    frames = [*scans("two", 20), *scans("four", 20), *scans("two", 20)]
    everything, only = (list(each.stream(frames)) for each in (model, four_only))
    assert {"four", "two"} <= {result.view for result in everything}
    assert [result.accepted for result in only] == [result.view == "four" for result in everything]
    assert [result.reason == "not_wanted" for result in only] == [result.view == "two" for result in everything]


@pytest.mark.parametrize("live", [[], ["--realtime"]])
def test_command(model_path, tmp_path, live):
    clip = write_video(tmp_path / "two.avi", scans("two", 6))
    done = cli("run", "--video", clip, "--model", model_path, "--only", " Four,", "--json", *live)
    assert {json.loads(line)["reason"] for line in done.stdout.splitlines()} == {"not_wanted"}
    done = cli("run", "--video", clip, "--model", model_path, "--only", "two", "--only", "four", "--json", *live)
    assert {json.loads(line)["view"] for line in done.stdout.splitlines()} == {"two"}


def test_a_wrong_name_is_refused_before_any_output_is_touched(model_path, tmp_path):
    clip, rows = write_video(tmp_path / "two.avi", scans("two", 2)), tmp_path / "rows.csv"
    rows.write_text("earlier")
    done = cli("run", "--video", clip, "--model", model_path, "--only", "fuor", "--output", rows, status=2)
    assert "'fuor', which this model does not know; choose from four, two" in done.stderr
    assert rows.read_text() == "earlier"
    with pytest.raises(UsageError, match="names no view"):
        ViewClassifier.load(model_path, only=[])
