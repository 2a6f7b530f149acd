import shutil

import numpy as np
import pytest
from PIL import Image

from edge_infer import ViewClassifier
from edge_infer.errors import InputError, UsageError
from edge_infer.views.calibrate import calibrate_views
from tests.support.scans import cli, scan, scans, without, write_video


def at_site(shape, seed):
    """A scanner that draws bands across the picture."""
    return (scan(shape, seed) * (0.65 + 0.35 * np.sin(np.arange(120) / 1.7))[:, None]).astype(np.uint8)


def write_site(folder, counts, draw=at_site):
    for number, (label, count) in enumerate(counts.items()):
        (folder / label).mkdir(parents=True)
        for seed in range(count):
            shape = "other" if label in ("new", "unknown") else label.lower()
            Image.fromarray(draw(shape, 5000 + 100 * number + seed)).save(folder / label / f"{seed}.png")
    return folder


def test_a_site_gets_its_rate_with_no_torch(model_path, model, tmp_path):
    site, out = write_site(tmp_path / "site", {"FOUR": 40, "two": 6, "unknown": 3}), tmp_path / "model"
    done = without(["torch", "timm", "sklearn"], "calibrate", "--data", site, "--model", model_path, "--out", out)
    assert done.returncode == 0, done.stderr
    assert "four: 40 patients" in done.stdout
    assert "A rate of 5% for this view takes 13 more patients." in done.stdout
    assert "Of the frames labelled unknown" in done.stdout
    with ViewClassifier.load(out) as adapted:
        assert adapted.classes == model.classes
        assert adapted.thresholds["two"] == model.threshold != adapted.thresholds["four"]
        before, after = ([each.predict(at_site("four", seed)) for seed in range(100)] for each in (model, adapted))
        assert sum(result.view == "four" for result in after) >= 82
        assert np.median([r.score for r in after]) < np.median([r.score for r in before])
        assert not any(adapted.predict(at_site("four", seed)[::-1]).accepted for seed in range(10))


def test_a_view_is_added_from_a_few_clips(model_path, model, tmp_path):
    (site := tmp_path / "site" / "new").mkdir(parents=True)
    for seed in range(4):
        write_video(site / f"{seed}.avi", scans("other", 8, 70 + seed))
    found = calibrate_views(site.parent, tmp_path / "model", model_path)
    assert (found.views["new"].new, found.views["new"].patients_lacking, found.rejected_before) == (True, 15, None)
    with ViewClassifier.load(tmp_path / "model") as adapted:
        results = [adapted.predict(picture) for picture in scans("other", 20)]
        assert {result.best_view for result in results} == {"new"}
        assert sum(result.view == "new" for result in results) >= 16
        assert [adapted.predict(scan(view)).view for view in model.classes] == list(model.classes)


def test_a_file_of_something_else_does_not_set_the_threshold(model_path, tmp_path):
    site = write_site(tmp_path / "site", {"four": 20}, scan)
    clean = calibrate_views(site, tmp_path / "clean", model_path)
    Image.fromarray(scan("four")[::-1]).save(site / "four" / "stray.png")
    done = cli("calibrate", "--data", site, "--model", model_path, "--out", tmp_path / "stray")
    assert "stray.png, which looks nothing like four" in done.stderr
    assert ViewClassifier.load(tmp_path / "stray").thresholds["four"] == pytest.approx(clean.views["four"].threshold)


def test_labelled_echo_goes_to_the_echo_starter(tmp_path):
    shutil.move(write_site(tmp_path / "site", {"four": 3}, scan) / "four", tmp_path / "site" / "a4c")
    cli("calibrate", "--data", tmp_path / "site", "--out", tmp_path / "model")
    assert ViewClassifier.load(tmp_path / "model").classes == ViewClassifier.load().classes


def test_bad_data_writes_nothing(model_path, tmp_path):
    site, out = write_site(tmp_path / "site", {"unknown": 2}), tmp_path / "model"
    with pytest.raises(UsageError, match="has no file of a view"):
        calibrate_views(site, out, model_path)
    (site / "unknown" / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cut\.png"):
        calibrate_views(site, out, model_path)
    assert not out.exists()
