"""Small models, made through the command line, that the other tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import settings
from PIL import Image

from edge_infer import ViewClassifier
from tests.support.films import FINDINGS, write_films
from tests.support.hearts import write_hearts
from tests.support.scans import TINY_RECIPE, cli, dicom, save, scan, scans, write_video

os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """30 patients, each with both views as a still, a video or a cine, and some with an unknown view."""
    root = tmp_path_factory.mktemp("data")
    rows = ["path,label,patient"]
    for patient in range(30):
        for number, label in enumerate(["four", "two", "other"][: 2 + (patient < 4)]):
            seed, stem = 3 * patient + number + 1, root / f"{label}{patient}"
            if patient % 3 == 0:
                Image.fromarray(scan(label, seed)).save(path := stem.with_suffix(".png"))
            elif patient % 3 == 1:
                path = write_video(stem.with_suffix(".avi"), scans(label, 6, seed))
            else:
                path = save(dicom(scans(label, 6, seed), FrameTime=33), stem.with_suffix(".dcm"))
            rows.append(f"{path.name},{label},person-{patient}")
    (root / "table.csv").write_text("\n".join(rows))
    return root / "table.csv"


@pytest.fixture(scope="session")
def checkpoint(table, tmp_path_factory):
    """Each kind of processor would train other weights, so these are stored. They are 70 epochs on `table`."""
    out, stored = tmp_path_factory.mktemp("trained") / "checkpoint", Path(__file__).parent / "support/tiny-checkpoint"
    cli("train", "views", "--data", table, "--out", out, *TINY_RECIPE, "--epochs", 0, "--start-from", stored)
    return out


@pytest.fixture(scope="session")
def model_path(checkpoint):
    cli("export", checkpoint, "--out", checkpoint.with_name("model"))
    return checkpoint.with_name("model")


@pytest.fixture(scope="session")
def model(model_path):
    with ViewClassifier.load(model_path, "onnxruntime") as classifier:
        yield classifier


@pytest.fixture(scope="session")
def hearts(tmp_path_factory):
    return write_hearts(tmp_path_factory.mktemp("hearts"), 4)


@pytest.fixture(scope="session")
def film_table(tmp_path_factory):
    """Each film is of its own patient. `both` is seen only in the test split."""
    root, rows = tmp_path_factory.mktemp("films"), ["path,label,patient,split"]
    for finding in FINDINGS:
        for seed, path in enumerate(write_films(root, finding, range(12 if finding == "both" else 52))):
            rows.append(f"{path.name},{finding},person-{path.stem},{'test' if seed < 12 else 'train'}")
    (root / "table.csv").write_text("\n".join(rows))
    return root / "table.csv"


@pytest.fixture(scope="session")
def xray_checkpoint(film_table):
    out = film_table.with_name("checkpoint")
    small = ["--backbone", "test_efficientnet", "--no-pretrained", "--size", 64, "--features", 48]
    head = ["--subspaces", 5, "--hidden", 24, "--embedding", 8, "--shots", 3, "--queries", 3]
    schedule = ["--epochs", 1, "--episodes", 60, "--learning-rate", 0.001]
    cli("train", "fewshot", "--data", film_table, "--out", out, *small, *head, *schedule)
    return out


@pytest.fixture(scope="session")
def xray_base(xray_checkpoint):
    cli("export", xray_checkpoint, "--out", xray_checkpoint.with_name("base"))
    return xray_checkpoint.with_name("base")


@pytest.fixture(scope="session")
def support(tmp_path_factory):
    root = tmp_path_factory.mktemp("support")
    for finding, count in (("clear", 5), ("fluid", 3)):
        write_films(root / finding, finding, range(100, 100 + count))
    return root


@pytest.fixture(scope="session")
def xray_path(xray_base, support):
    cli("enroll", "--support", support, "--model", xray_base, "--out", xray_base.with_name("enrolled"))
    return xray_base.with_name("enrolled")
