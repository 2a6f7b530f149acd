"""The same film must give the same picture, however it was saved."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin
from pydicom import Dataset

from edge_infer.errors import InputError, OtherModalityError
from edge_infer.preprocess import prepare_film
from edge_infer.sources import grey_png
from edge_infer.sources.films import read_film
from tests.support.dicom_files import write
from tests.support.films import film
from tests.support.scans import dicom, save

FILM = film()
DEEP = FILM.astype(np.uint16) * 16


def table(values, bits=12):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), 0, bits])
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
    "empty tags": (DEEP, {"RescaleSlope": None, "RescaleIntercept": None, "VOILUTSequence": [Dataset()]}),
    "slope 0, and far too wide a window": (DEEP // 4, {"RescaleSlope": 0, "WindowCenter": 32768, "WindowWidth": 65535}),
    "inverse shape": (4095 - DEEP, {"PresentationLUTShape": "INVERSE"}),
    "padded": (np.pad(DEEP // 8 + 3000, 9), {"PixelPaddingValue": 0}),
    "long table of 8-bit entries": (DEEP, {"VOILUTSequence": table(np.arange(4096) // 16, bits=8)}),
    "table and window": (SQUARED, {"VOILUTSequence": ROOT, "WindowCenter": 100, "WindowWidth": 50}),
}


def difference(path):
    return np.abs(prepare_film(read_film(path).image, 64).astype(int) - prepare_film(FILM, 64)).mean()


@pytest.mark.parametrize("name", VARIANTS)
def test_dicom(tmp_path, name):
    pixels, tags = VARIANTS[name]
    assert difference(save(dicom(pixels, bits=12, Modality="DX", **tags), tmp_path / "IM1")) < 1


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(("stored", "intercept", "first"), [(DEEP, -1024, -1024), (DEEP.view("i2"), 40_000, 40_000)])
def test_the_sign_of_a_tables_first_value_follows_the_rescaled_values(tmp_path, implicit, stored, intercept, first):
    (item,) = table(np.arange(4096))
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [4096, first, 12])
    data = dicom(stored, bits=13, Modality="DX", RescaleSlope=1, RescaleIntercept=intercept, VOILUTSequence=[item])
    assert difference(write(data, tmp_path / "a.dcm", implicit)) < 1


def bordered(**tags):
    """The film from row and column 21 on, inside a bright border that is uneven."""
    pixels = np.random.default_rng(0).integers(3800, 4096, np.add(FILM.shape, 40)).astype(np.uint16)
    pixels[20:-20, 20:-20] = DEEP // 2
    return dicom(pixels, bits=12, Modality="DX", **tags)


@pytest.mark.parametrize("ends", [(3800, 4095), (4095, 3800)])
def test_a_range_of_padding(tmp_path, ends):
    data = bordered()
    data.add_new("PixelPaddingValue", "US", ends[0])
    data.add_new("PixelPaddingRangeLimit", "US", ends[1])
    assert difference(save(data, tmp_path / "a.dcm")) < 1


def test_shutters(tmp_path):
    def shown(shape, **tags):
        return read_film(save(bordered(ShutterShape=shape, **tags), tmp_path / "a.dcm")).image

    def rectangle(*edges):
        names = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
        return {f"Shutter{name}Edge": edge for name, edge in zip(names, edges, strict=True)}

    bottom, right = (20 + length for length in FILM.shape)
    alone = read_film(save(dicom(DEEP // 2, bits=12, Modality="DX"), tmp_path / "alone.dcm")).image
    np.testing.assert_array_equal(shown("RECTANGULAR", **rectangle(21, right, 21, bottom)), alone)
    corners = [21, 21, 21, right, 60, right, 60, 21]
    assert shown("POLYGONAL", VerticesOfThePolygonalShutter=corners).shape == (40, FILM.shape[1])
    circle = {"CenterOfCircularShutter": [60, 70], "RadiusOfCircularShutter": 30}
    half = shown(["RECTANGULAR", "CIRCULAR"], **rectangle(70, right, 21, bottom), **circle)
    assert (half.shape, half[:8, -8:].any(), half[25:35].any()) == ((61, 31), False, True)
    np.testing.assert_array_equal(shown("RECTANGULAR", **rectangle(0, 0, 0, 0)), shown(""))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mark", [{254: 1}, {255: 2}])
def test_a_tiffs_thumbnail_is_no_second_film(tmp_path, order, mark):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for page, tags in [(FILM, {}), (FILM[::4, ::4], mark)][::order]:
            Image.fromarray(page).save(file, "TIFF", tiffinfo=tags)
            file.newFrame()
    np.testing.assert_array_equal(read_film(tmp_path / "a.tif").image, FILM)


def test_a_window_is_applied(tmp_path):
    path = save(dicom(DEEP, bits=12, Modality="CR", WindowCenter=1000, WindowWidth=1000), tmp_path / "a.dcm")
    np.testing.assert_allclose(read_film(path).image, np.clip((DEEP - 500.0) * 255 / 999, 0, 255), atol=1)


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("a.png", Image.fromarray(DEEP)),
        ("offset.png", Image.fromarray(DEEP + 32768)),
        ("marker.png", Image.fromarray(np.where(np.arange(96 * 96).reshape(96, 96) < 5, 65535, DEEP).astype("u2"))),
        ("signed.tif", Image.fromarray(FILM.astype(np.float32) - 128)),
        ("letterbox.png", Image.fromarray(np.pad(FILM, ((0, 0), (40, 40))))),
        ("framed.png", Image.fromarray(np.pad(np.pad(FILM, 7), 5, constant_values=255))),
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


def test_deep_tiff_in_which_white_is_zero(tmp_path):
    Image.fromarray(4095 - DEEP).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert difference(tmp_path / "a.tif") < 1


def test_headers_that_rule_a_film_out(tmp_path):
    for part, verdict in (("ABDOMEN", "other_body_part"), ("TORAX", None)):
        assert (
            read_film(save(dicom(FILM, Modality="DX", BodyPartExamined=part), tmp_path / "a")).disqualified == verdict
        )
    lateral = save(dicom(FILM, Modality="DX", ViewPosition="LL"), tmp_path / "lateral.dcm")
    slices = save(dicom(np.stack([FILM] * 2), Modality="CT"), tmp_path / "ct.dcm")
    assert read_film(lateral).disqualified == "not_frontal"
    assert read_film(slices, any_modality=True).disqualified == "other_modality"
    with pytest.raises(OtherModalityError, match="modality 'CT'"):
        read_film(slices)
    with pytest.raises(InputError, match="holds 2 pictures"):
        read_film(save(dicom(np.stack([FILM] * 2), Modality="DX"), tmp_path / "two.dcm"))


def png(rows, extra=b""):
    """A grey PNG from rows that each start with a filter's number."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    packed, header = zlib.compress(rows.tobytes()), struct.pack(">II", rows.shape[1] - 1, len(rows)) + b"\x08\0\0\0\0"
    parts = [chunk(b"IHDR", header), chunk(extra, b"\0\0") if extra else b"", chunk(b"IDAT", packed[:99])]
    return b"".join([b"\x89PNG\r\n\x1a\n", *parts, chunk(b"IDAT", packed[99:]), chunk(b"IEND", b"")])


@pytest.mark.parametrize("spread", [3, 256])  # small steps make the ties in Paeth's choice
def test_quick_png_path_gives_pillows_pixels_or_declines(tmp_path, monkeypatch, spread):
    monkeypatch.setattr(grey_png, "_WORTH_IT_AFTER", 0)
    rng, path = np.random.default_rng(0), tmp_path / "a.png"
    rows = (rng.integers(0, spread, (515, 520)) - 1).astype(np.uint8)
    rows[:, 0] = [4, *rng.integers(0, 5, 514)]
    path.write_bytes(sound := png(rows))
    np.testing.assert_array_equal(grey_png.read_grey_png(path), Image.open(path))

    path.write_bytes(png(rows, b"tRNS"))
    assert grey_png.read_grey_png(path) is None
    rows[300, 0] = 5
    for damaged in (png(rows), sound[: len(sound) // 2], sound[:9000] + bytes(50) + sound[9050:]):
        path.write_bytes(damaged)
        assert grey_png.read_grey_png(path) is None
