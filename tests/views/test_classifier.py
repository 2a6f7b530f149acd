import threading
from dataclasses import replace

import numpy as np
import pytest

from edge_infer import ViewClassifier, open_video
from edge_infer.errors import BackendError, InputError, UsageError
from edge_infer.outputs.rows import as_record
from edge_infer.system.read_ahead import map_ahead
from tests.support.scans import cut, dicom, on_screen, save, scan, scans, write_video


@pytest.fixture(scope="module")
def spliced(tmp_path_factory):
    frames = [frame for shape in ("four", "two", "other", "four") for frame in scans(shape, 30, seed=500)]
    return write_video(tmp_path_factory.mktemp("clips") / "spliced.avi", frames)


def test_trained_model_names_new_scans_and_rejects_an_unknown_view(model):
    assert model.classes == ("four", "two")
    for shape, view in (("four", "four"), ("two", "two"), ("other", None)):
        views = [model.predict(picture).view for picture in scans(shape, 20, seed=900)]
        assert views.count(view) >= 18, shape


def test_whole_screen_of_another_scanner(model):
    assert model.predict(on_screen(scan("two", 77)) // 2).view == "two"


def test_spliced_clip(model, spliced):
    result = model.classify(spliced)
    named = [part for part in result.segments if part.view or part.end_frame - part.start_frame >= 15]
    assert [part.view for part in named] == ["four", "two", None, "four"]
    assert all(0 <= part.start_s - second < 0.5 for second, part in enumerate(named))
    assert (result.frames, result.complete, result.accepted) == (120, True, False)


def test_file_and_live_paths_agree_with_predict(model, tmp_path):
    """A stream holds one area, where `predict` finds each frame's own. So here no dark chamber can move the outline."""
    frames = [
        frame for at, shape in enumerate(("four", "two", "other", "four")) for frame in scans(shape, 30, 500 + at)
    ]
    sector = np.max(frames, axis=0) > 0
    images = [np.where(sector, 60 + frame // 2, 0).astype(np.uint8) for frame in frames]
    clip = open_video(save(dicom(images, FrameTime=1000 / 30), tmp_path / "spliced.dcm"))
    from_file, live = list(model.stream(clip)), list(model.stream(images))
    assert [result.view for result in from_file] == [result.view for result in live]
    assert [result.frame for result in from_file] == list(range(120))
    alone = [model.predict(image).score for image in images]
    assert len(set(alone)) == 120
    assert [result.raw_score for result in from_file] == pytest.approx(alone, rel=1e-3)
    assert [result.raw_score for result in live] == pytest.approx(alone, rel=1e-3)


def test_file_and_live_paths_hold_the_same_area(model, spliced):
    images = [frame.image for frame in open_video(spliced)]
    from_file, live = list(model.stream(open_video(spliced))), list(model.stream(images))
    assert [result.view for result in from_file] == [result.view for result in live]
    assert [result.raw_score for result in from_file] == pytest.approx([result.raw_score for result in live], rel=1e-3)


def test_live_frames_are_never_read_ahead(model):
    frames = iter(scans(count=5))
    next(model.stream(frames))
    assert len(list(frames)) == 4


def test_colour_order_and_no_state(model):
    tinted = (scan()[..., None] * np.array([0.3, 0.7, 1.0])).astype(np.uint8)
    first = model.predict(tinted)
    model.predict(scan("two"))
    assert replace(model.predict(tinted[..., ::-1], color="bgr"), latency_ms=first.latency_ms) == first
    assert model.predict(tinted, color="bgr").score != first.score


def test_blank_frame_is_rejected_at_once(model):
    results = list(model.stream([scan()] * 20 + [np.zeros((120, 140), np.uint8)] + [scan()]))
    assert [result.reason for result in results[-3:]] == [None, "blank", None]


def test_features_that_are_not_finite_are_a_rejection(model, monkeypatch):
    monkeypatch.setattr(model.engine, "infer", lambda _: {"distances": np.array([[1.0, np.nan]])})
    record = as_record(model.predict(scan()))
    assert (record["accepted"], record["view"], record["score"]) == (False, None, None)


def test_broken_clip_keeps_its_frames_but_is_not_accepted(model, tmp_path):
    path = cut(write_video(tmp_path / "cut.avi", scans(count=30)))
    result, streamed = model.classify(path), []
    with pytest.raises(InputError, match="cut short"):
        streamed.extend(model.stream(open_video(path)))
    assert result.frames == len(streamed) > 10
    assert (result.complete, result.accepted, result.best_view) == (False, False, "four")


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.zeros((8, 8), np.float32), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "shape"),
        (np.zeros((0, 8), np.uint8), "shape"),
        (None, "NoneType"),
    ],
)
def test_wrong_frames(model, frame, cause):
    with pytest.raises(UsageError, match=cause):
        model.predict(frame)


def test_leaving_a_stream_early_frees_its_threads(model_path, spliced):
    before = threading.active_count()
    with ViewClassifier.load(model_path) as model:
        for _ in model.stream(open_video(spliced)):
            assert threading.active_count() > before
            break
    assert threading.active_count() == before
    with pytest.raises(UsageError, match="closed"):
        model.predict(scan())


def test_named_backend_never_falls_back(model_path):
    with pytest.raises(BackendError, match="'quantum'"):
        ViewClassifier.load(model_path, "quantum")


def test_read_ahead_is_bounded_and_ordered():
    made = []
    items = (made.append(number) or number for number in range(200))
    for expected, result in enumerate(map_ahead(abs, items, workers=3)):
        assert result == expected
        assert len(made) <= expected + 6
    assert len(made) == 200
