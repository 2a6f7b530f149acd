import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pydicom.examples import get_path

from edge_infer import ViewClassifier, XrayClassifier, starter
from edge_infer.errors import BackendError, InputError, ModelError, UsageError
from edge_infer.model_folder import ModelFolder
from edge_infer.model_folder.ensemble import winners
from edge_infer.xray.calibrate import calibrate_gate
from edge_infer.xray.enroll import enroll
from tests.support.films import film, write_films
from tests.support.scans import PATIENT_NAME, cli, cut, dicom, save, scan, without


@pytest.fixture(scope="module")
def chest(xray_path):
    with XrayClassifier.load(xray_path, "onnxruntime") as model:
        yield model


def test_results_come_in_order_and_a_bad_file_is_one_row(chest, tmp_path):
    findings = ["clear", "fluid", "fluid"] * 7
    items = [film(finding, 200 + at) for at, finding in enumerate(findings)]
    items[4] = write_films(tmp_path, "fluid", [204])[0]
    results = chest.predict_batch([*items[:9], tmp_path / "gone.png", *items[9:]])
    gone = results.pop(9)
    assert (gone.error, gone.accepted, gone.label) == ("does not exist", False, None)
    assert [result.best_label for result in results] == findings
    assert sum(result.accepted for result in results) >= 17
    alone = chest.predict(items[4])
    assert (alone.source, alone.probabilities) == (results[4].source, pytest.approx(results[4].probabilities, abs=1e-5))
    assert sum(alone.probabilities.values()) == pytest.approx(1) == alone.agreement
    with pytest.raises(InputError, match="does not exist"):
        chest.predict(tmp_path / "gone.png")


def test_a_reused_buffer_is_read_before_it_changes(chest):
    def grabbed(buffer=np.empty((96, 96), np.uint8)):  # noqa: B008
        for finding in ("clear", "fluid") * 6:
            buffer[:] = film(finding, 300)
            yield buffer

    assert [result.best_label for result in chest.stream(grabbed())] == ["clear", "fluid"] * 6


def test_what_is_no_chest_film_gets_no_label(chest, tmp_path):
    lateral = save(dicom(film(), Modality="DX", ViewPosition="LL"), tmp_path / "a.dcm")
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    results = chest.predict_batch([scan(), noise, np.full((50, 50), 7, np.uint8), lateral, get_path("rgb_color")])
    assert [r.reason for r in results] == [*["not_a_chest_xray"] * 2, "blank", "not_frontal", "other_modality"]
    assert {(result.label, result.accepted) for result in results} == {(None, False)}


def test_a_negative_is_rejected_whatever_its_score(chest, monkeypatch):
    monkeypatch.setattr(chest, "threshold", np.inf)
    assert [result.reason for result in chest.stream([film(), 255 - film()])] == [None, "negative"]
    assert chest.predict(np.pad(np.full((40, 40), 200, np.uint8), 20)).reason == "blank"


def test_a_tables_test_rows_are_never_enrolled(xray_base, film_table, tmp_path):
    rows = [row for row in film_table.read_text().splitlines() if row.startswith(("path", "clear", "fluid"))]
    (table := film_table.with_name("two.csv")).write_text("\n".join(rows))
    assert enroll(table, tmp_path / "model", xray_base).counts == {"clear": 40, "fluid": 40}


def test_outputs_that_are_not_finite_are_a_rejection(chest, monkeypatch):
    outputs = {"distances": np.zeros((1, 1)), "soft": np.full((1, 2), np.nan), "hard": np.full((1, 2), np.nan)}
    monkeypatch.setattr(chest.engine, "infer", lambda _: outputs)
    assert (chest.predict(film()).accepted, chest.predict(film()).probabilities["clear"]) == (False, 0.5)


def test_hard_vote_follows_the_majority_and_the_soft_one_settles_ties():
    votes = {"soft": np.array([[0.6, 0.4], [0.3, 0.7]]), "hard": np.array([[0.4, 0.6], [0.5, 0.5]])}
    assert (winners(votes, "soft").tolist(), winners(votes, "hard").tolist()) == ([0, 1], [1, 1])


def test_wrong_models_and_calls(chest, xray_base, xray_path, tmp_path):
    with pytest.raises(ModelError, match="has no classes yet"):
        XrayClassifier.load(xray_base)
    with pytest.raises(ModelError, match="is an echo model"):
        XrayClassifier.load(starter.VIEWS)
    with pytest.raises(ModelError, match="is a chest model"):
        ViewClassifier.load(xray_path)
    for one in ("a.png", film()):
        with pytest.raises(UsageError, match="predict"):
            chest.predict_batch(one)
    model = ModelFolder.open(xray_path)
    swapped = replace(model.head.ensemble, prototypes=model.head.ensemble.prototypes[:, ::-1])
    replace(model, head=replace(model.head, ensemble=swapped)).write(tmp_path / "model")
    with pytest.raises(BackendError, match="votes on a probe"):
        XrayClassifier.load(tmp_path / "model", "onnxruntime")


def test_run_on_a_hospital_export(xray_path, tmp_path):
    first, second = write_films(tmp_path / "in" / "=a", "fluid", [201, 202])
    cut(first)
    save(dicom(film("clear", 203), Modality="CR"), tmp_path / "in" / "IM1")
    save(dicom(scan()), tmp_path / "in" / "ultrasound.dcm")
    (tmp_path / "in" / "notes.txt").write_text("words")
    run = ["run", "--model", xray_path, "--images", "IM1", "=a", "../in", "--json", "--output", "../rows.csv"]
    done = cli(*run, cwd=tmp_path / "in", status=1)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [record.get("best_label") for record in records] == ["clear", None, "fluid"], "each once, whatever its name"
    assert records[0].keys() >= {"source", "label", "best_label", "accepted", "probabilities", "agreement", "score"}
    assert records[1].keys() == {"source", "error"}
    assert "Passed over 5 files" in done.stderr
    assert PATIENT_NAME not in done.stdout + done.stderr
    with (tmp_path / "rows.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[2]["source"], float(rows[2]["probability:fluid"])) == (
        f"'=a/{second.name}",
        records[2]["probabilities"]["fluid"],
    )
    assert "edge-infer enroll" in cli("run", "--images", second, status=2).stderr


def test_starter_enrols_and_runs_with_no_torch(support, tmp_path):
    """Drawn films are unlike real ones, so only its gate can be judged here."""
    assert sum(path.stat().st_size for path in starter.XRAY.iterdir()) <= 25e6
    base = ModelFolder.open(starter.XRAY)
    scorer = replace(base.manifest.scorer, threshold=1e9)
    replace(base, manifest=replace(base.manifest, scorer=scorer)).write(tmp_path / "open")
    done = without(["torch"], "enroll", "--support", support, "--model", tmp_path / "open", "--out", tmp_path / "model")
    assert "clear: 5 films, leave-one-out accuracy 100%" in done.stdout, done.stderr
    done = without(["torch"], "run", "--images", *write_films(tmp_path, "fluid", [7]), "--model", tmp_path / "model")
    assert ": fluid (probability" in done.stdout, done.stderr

    for name in ("a", "b"):
        (tmp_path / "echo" / name).mkdir(parents=True)
        Image.fromarray(scan(seed=ord(name))).save(tmp_path / "echo" / name / "scan.png")
    refusal = cli("enroll", "--support", tmp_path / "echo", "--out", tmp_path / "no", status=1).stderr
    assert "scan.png: does not look like a frontal chest X-ray" in refusal


def test_enrolment_reports_what_it_can_and_warns(xray_base, support, tmp_path):
    folder = shutil.copytree(support, tmp_path / "support")
    write_films(folder / "also clear", "clear", range(110, 116))
    write_films(folder / "large heart", "large heart", [100])
    Image.open(folder / "fluid" / "fluid-100.png").resize((200, 200)).save(folder / "fluid" / "z.jpg", quality=90)
    found = enroll(folder, tmp_path / "model", xray_base, rule="hard")
    assert found.counts == {"also clear": 6, "clear": 5, "fluid": 3, "large heart": 1}
    assert (found.leave_one_out["fluid"], found.leave_one_out["large heart"]) == (1, None)
    told = [warning for warning in found.warnings if "unusual" not in warning]
    assert ["z.jpg is a duplicate of" in told[0], "cannot tell also clear from clear" in told[1], len(told)] == [
        1,
        1,
        2,
    ]
    for path in (tmp_path / "model").iterdir():
        assert str(tmp_path.parent).encode() not in path.read_bytes()
    with XrayClassifier.load(tmp_path / "model") as model:
        assert (model.predict(film("large heart", 7)).best_label, model.manifest.vote.rule) == ("large heart", "hard")


def test_enrolment_refusals(xray_base, support, tmp_path):
    folder = shutil.copytree(support, tmp_path / "support")
    cut(folder / "fluid" / "fluid-101.png")
    with pytest.raises(InputError, match=r"fluid-101\.png"):
        enroll(folder, tmp_path / "model", xray_base)
    shutil.rmtree(folder / "fluid")
    with pytest.raises(UsageError, match="add a folder of images without the finding"):
        enroll(folder, tmp_path / "model", xray_base)
    assert not (tmp_path / "model").exists()


def test_calibrate_learns_a_site_and_keeps_the_classes(xray_path, chest, tmp_path):
    def site_film(seed):  # a station that burns in a small marker
        picture = film("clear", seed)
        picture[4:7, 4:12] = 200
        return picture

    (site := tmp_path / "site").mkdir()
    for seed in range(400, 440):
        Image.fromarray(site_film(seed)).save(site / f"{seed}.png")
        if seed == 409:
            with pytest.raises(UsageError, match="add 9 more"):
                calibrate_gate(site, tmp_path / "model", xray_path)
    Image.fromarray(scan()).save(site / "stray.png")
    done = cli("calibrate", "--data", site, "--model", xray_path, "--out", tmp_path / "model")
    assert f"Left out {site / 'stray.png'}" in done.stderr
    new = [site_film(seed) for seed in range(500, 540)]
    with XrayClassifier.load(tmp_path / "model") as model:
        before, after = chest.predict_batch(new), model.predict_batch(new)
        assert sum(result.accepted for result in after) >= 34
        assert np.mean([r.score for r in after]) < np.mean([r.score for r in before])
        assert after[0].probabilities == pytest.approx(before[0].probabilities)
        assert not model.predict(scan(seed=3)).accepted

    (echo := tmp_path / "echo").mkdir()
    for seed in range(20):
        Image.fromarray(scan(seed=seed)).save(echo / f"{seed}.png")
    with pytest.raises(UsageError, match="do not look like frontal chest X-rays"):
        calibrate_gate(echo, tmp_path / "other", xray_path)
