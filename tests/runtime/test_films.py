"""The same film must give the same picture, however it was saved."""

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset

from edge_infer.errors import InputError, OtherModalityError
from edge_infer.sources.films import read_film
from edge_infer.xray.preprocess import prepare_film
from tests.films import film
from tests.scans import dicom, save

FILM = film()
DEEP = FILM.astype(np.uint16) * 16


def table(values):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), 0, 12])
    item.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [item]


SQUARED = np.rint(4095 * (FILM / 255) ** 2).astype(np.uint16)
ROOT = table(np.rint(4095 * np.sqrt(np.arange(4096) / 4095)))
VARIANTS = {
    "12 bits": (DEEP, {}),
    "negative": (4095 - DEEP, {"photometric": "MONOCHROME1"}),
    "negative, windowed": (3000 - DEEP // 2, {"photometric": "MONOCHROME1", "WindowCenter": 1980, "WindowWidth": 2040}),
    "signed": (DEEP.astype(np.int16) - 2048, {}),
    "rescaled": (DEEP // 2, {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": 1940, "WindowWidth": 4080}),
    "several windows": (DEEP, {"WindowCenter": [2040, 100], "WindowWidth": [4080, 50]}),
    "width 0": (DEEP, {"WindowCenter": 2000, "WindowWidth": 0}),
    "window that shows nothing": (DEEP, {"WindowCenter": 30000, "WindowWidth": 100}),
    "table and window": (SQUARED, {"VOILUTSequence": ROOT, "WindowCenter": 100, "WindowWidth": 50}),
}


def difference(path):
    return np.abs(prepare_film(read_film(path).image, 64).astype(int) - prepare_film(FILM, 64)).mean()


@pytest.mark.parametrize("name", VARIANTS)
def test_dicom(tmp_path, name):
    pixels, tags = VARIANTS[name]
    assert difference(save(dicom(pixels, bits=12, Modality="DX", **tags), tmp_path / "IM1")) < 1


def test_a_window_is_applied(tmp_path):
    path = save(dicom(DEEP, bits=12, Modality="CR", WindowCenter=1000, WindowWidth=1000), tmp_path / "a.dcm")
    np.testing.assert_allclose(read_film(path).image, np.clip((DEEP - 500.0) * 255 / 999, 0, 255), atol=1)


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("a.png", Image.fromarray(DEEP)),
        ("a.tif", Image.fromarray(DEEP)),
        ("a.PNG", Image.fromarray(FILM).convert("RGBA")),
        ("a.png", Image.fromarray(FILM).convert("P")),
        ("a.jpg", Image.fromarray(FILM)),
        ("large.png", Image.fromarray(FILM).resize((960, 1152), Image.Resampling.NEAREST)),
    ],
)
def test_images(tmp_path, name, picture):
    picture.save(tmp_path / name, quality=98)
    assert difference(tmp_path / name) < 1.5


def test_headers_that_rule_a_film_out(tmp_path):
    lateral = save(dicom(FILM, Modality="DX", ViewPosition="LL"), tmp_path / "lateral.dcm")
    slices = save(dicom(np.stack([FILM] * 2), Modality="CT"), tmp_path / "ct.dcm")
    assert read_film(lateral).disqualified == "not_frontal"
    assert read_film(slices, any_modality=True).disqualified == "other_modality"
    with pytest.raises(OtherModalityError, match="modality 'CT'"):
        read_film(slices)
    with pytest.raises(InputError, match="holds 2 pictures"):
        read_film(save(dicom(np.stack([FILM] * 2), Modality="DX"), tmp_path / "two.dcm"))
