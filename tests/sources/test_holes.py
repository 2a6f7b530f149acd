"""A damaged stretch in a video is reported. A variable frame rate, which also makes the stamps jump, is not."""

import io
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

from edge_infer import InputError, open_video
from tests.support.scans import scans

FRAMES = scans(count=12) * 3
TIMES_MS = np.cumsum([0, *[40, 40, 40, 2000, 40, 40, 400] * 5]).tolist()
FRAGMENTS = {"movflags": "empty_moov", "frag_duration": "100000"}
CONTAINERS = {
    "a.mkv": ("matroska", "mjpeg", "aac", None),
    "a.webm": ("webm", "libvpx", "libopus", None),
    "a.wmv": ("asf", "wmv2", "wmav2", None),
    "a.flv": ("flv", "flv", "aac", None),
    "a.ogv": ("ogg", "libvpx", "libopus", {"page_duration": "100000"}),
    "a.avi": ("avi", "mjpeg", "mp2", None),
    "a.mp4": ("mp4", "mjpeg", "aac", FRAGMENTS),
    "a.ts": ("mpegts", "mpeg2video", "mp2", None),
    "a.mpg": ("mpeg", "mpeg2video", "mp2", None),
}


def recording(name, piped):
    """With sound and pauses. Written to a pipe, it has no size and no index."""
    container, codec, sound_codec, options = CONTAINERS[name]
    content = io.BytesIO()
    with av.open(SimpleNamespace(write=content.write) if piped else content, "w", container, options=options) as file:
        video, sound = file.add_stream(codec, 25), file.add_stream(sound_codec, 48_000)
        video.codec_context.height, video.codec_context.width = FRAMES[0].shape
        video.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        video.codec_context.bit_rate, sound.codec_context.bit_rate = 2_000_000, 64_000
        for index, (image, time_ms) in enumerate(zip(FRAMES, TIMES_MS, strict=True)):
            picture = av.VideoFrame.from_ndarray(image, "gray")
            picture.pts, picture.time_base = time_ms, Fraction(1, 1000)
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 1920), np.float32), "flt", "mono")
            samples.sample_rate, samples.pts = 48_000, 1920 * index
            file.mux([*video.encode(picture), *sound.encode(samples)])
        file.mux([*video.encode(), *sound.encode()])
    return content.getvalue()


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("name", CONTAINERS)
def test_a_hole_is_reported_and_a_pause_is_not(tmp_path, name, piped):
    path, content = tmp_path / name, recording(name, piped)
    path.write_bytes(content)
    assert len(list(open_video(path))) == len(FRAMES)

    rng = np.random.default_rng(0)
    size = len(content) // 12
    for fill in (bytes(size), rng.bytes(size)) * 3:
        start = rng.integers(2 * size, 10 * size)
        path.write_bytes(content[:start] + fill + content[start + size :])
        with pytest.raises(InputError, match="damaged"):
            list(open_video(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.wmv"])
def test_the_frames_before_a_hole_are_kept(tmp_path, name):
    path, content = tmp_path / name, recording(name, piped=False)
    path.write_bytes(content)
    whole = [frame.image for frame in open_video(path)]
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(8000) + content[middle + 8000 :])
    kept = []
    with pytest.raises(InputError, match="damaged"):
        kept.extend(frame.image for frame in open_video(path))
    assert 12 <= len(kept) <= 20
    np.testing.assert_array_equal(kept, whole[: len(kept)])


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.ts", "a.mpg"])
def test_a_little_padding_is_no_hole_and_a_zeroed_end_is(tmp_path, name):
    path, content = tmp_path / name, recording(name, piped=True)
    path.write_bytes(content + bytes(500))
    assert len(list(open_video(path))) == len(FRAMES)
    path.write_bytes(content[:-20_000] + bytes(20_000))
    with pytest.raises(InputError, match=r"damaged|cut short"):
        list(open_video(path))


TRAILERS = [
    b"\r\n",
    b"TAG" + b"A title".ljust(124, b"\0") + b"\x0c",
    b"\xff" * 300,
    b"\r\n--boundary--\r\n",
    bytes(8192),
]


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.ts", "a.mpg", "a.avi"])
def test_a_trailer_is_no_damage_unless_packets_follow_it(tmp_path, name):
    path, content = tmp_path / name, recording(name, piped=True)
    for trailer in TRAILERS:
        path.write_bytes(content + trailer)
        assert len(list(open_video(path))) == len(FRAMES)
    for spoilt in (content[:-8192] + bytes(8192), content[:-9000] + b"\xff" * 8000 + content[-1000:]):
        path.write_bytes(spoilt)
        with pytest.raises(InputError, match=r"damaged|cut short"):
            list(open_video(path))
