import wave

import av
import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from edge_infer import InputError, open_video
from edge_infer.sources import list_scans
from tests.support.scans import cut, dicom, save, scan, scans, write_video

FRAMES = scans(count=20)


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("full range.avi", "mjpeg", "yuvj420p"),
        ("raw.AVI", "rawvideo", "bgr24"),
        ("xvid.avi", "mpeg4", "yuv420p"),
        ("h264.avi", "libx264", "yuv420p"),
        ("心エコー é 12:30 %d.mp4", "libx264", "yuv420p"),
        ("ten bits.mkv", "ffv1", "yuv420p10le"),
        ("clip.mov", "libx264", "yuvj420p"),
        ("clip.wmv", "wmv2", "yuv420p"),
        ("clip.mpg", "mpeg2video", "yuv420p"),
        ("clip.ts", "libx264", "yuv420p"),
        ("clip.flv", "libx264", "yuv420p"),
    ],
)
def test_every_container_gives_the_same_frames(tmp_path, name, codec, pix_fmt):
    clip = open_video(write_video(tmp_path / name, FRAMES, codec, pix_fmt))
    frames = list(clip)
    assert difference([frame.image for frame in frames], FRAMES) < 2.5
    np.testing.assert_allclose([frame.time_s for frame in frames], np.arange(20) / 30, atol=0.002)
    assert difference([frame.image for frame in clip.frames([7, 3])], [frames[3].image, frames[7].image]) == 0


def test_gif(tmp_path):
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "clip.gif", save_all=True, append_images=rest, duration=40)
    assert difference([frame.image for frame in open_video(tmp_path / "clip.gif")], FRAMES) < 1


def test_tags_that_are_not_utf8(tmp_path):
    path = write_video(tmp_path / "clip.avi", FRAMES)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Müll".encode("latin-1")))
    assert len(list(open_video(path))) == len(FRAMES)


def test_odd_size_and_rotation_tag(tmp_path):
    upright = scan(height=121, width=141)
    path = write_video(tmp_path / "turned.mov", [np.rot90(upright, -1)] * 2, "png", "rgb24", rotation=90)
    assert difference(next(iter(open_video(path))).image, upright) < 1


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize(("hflip", "vflip"), [(True, False), (False, True), (True, True)])
def test_mirror_tag(tmp_path, degrees, hflip, vflip):
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("png", 30)
        stream.codec_context.height, stream.codec_context.width = FRAMES[0].shape
        stream.codec_context.pix_fmt = "gray"
        stream.set_display_rotation(degrees, hflip=hflip, vflip=vflip)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(FRAMES[0], "gray")), *stream.encode()])
    shown = np.rot90(FRAMES[0], degrees // 90)[:: -1 if vflip else 1, :: -1 if hflip else 1]
    np.testing.assert_array_equal(next(iter(open_video(tmp_path / "a.mov"))).image, shown)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate(tmp_path, suffix):
    times_ms = [0, 20, 40, 300, 330, 1000]
    path = write_video(tmp_path / f"uneven{suffix}", FRAMES[:6], "libx264", "yuv420p", times_ms)
    assert [round(1000 * frame.time_s) for frame in open_video(path)] == times_ms


@pytest.mark.parametrize("share", [0.5, 0.75, 0.95])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.avi", "mjpeg", None), ("a.mkv", "libx264", None), ("a.mp4", "libx264", {"movflags": "faststart"})],
)
def test_truncated_video_keeps_its_good_frames(tmp_path, name, codec, options, share):
    path = cut(write_video(tmp_path / name, FRAMES, codec, options=options), share)
    frames = []
    with pytest.raises(InputError, match="cut short"):
        frames.extend(open_video(path))
    assert 5 <= len(frames) < 20
    assert difference(frames[4].image, FRAMES[4]) < 2.5


@pytest.mark.parametrize(("name", "start", "end"), [("a.avi", 0.4, 1), ("a.avi", 0.4, 0.6), ("a.mkv", 0.4, 1)])
def test_stretch_of_zeros(tmp_path, name, start, end):
    content = np.fromfile(write_video(tmp_path / name, FRAMES), np.uint8)
    content[int(start * len(content)) : int(end * len(content))] = 0
    content.tofile(tmp_path / name)
    with pytest.raises(InputError, match="damaged"):
        list(open_video(tmp_path / name))


def test_damage_right_after_the_first_key_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES * 2, "libx264", "yuv420p", options={"movflags": "faststart"})
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
    content = np.fromfile(path, np.uint8)
    content[packets[1].pos : packets[5].pos] = 0
    content.tofile(path)
    with pytest.raises(InputError, match="damaged"):
        list(open_video(path))


def test_truncated_wmv(tmp_path):
    with pytest.raises(InputError, match="cut short"):
        list(open_video(cut(write_video(tmp_path / "a.wmv", FRAMES, "wmv2", "yuv420p"))))


def test_frame_count_in_the_header_is_only_a_hint(tmp_path):
    content = bytearray(write_video(tmp_path / "a.avi", FRAMES).read_bytes())
    content[content.index(b"strh") + 40] = 72
    (tmp_path / "a.avi").write_bytes(content)
    clip = open_video(tmp_path / "a.avi")
    assert (clip.frame_count_hint, len(list(clip))) == (72, 20)


def test_recording_that_begins_between_key_frames(tmp_path):
    path = write_video(tmp_path / "a.ts", FRAMES * 3, "mpeg2video", "yuv420p")
    path.write_bytes(path.read_bytes()[188 * 150 :])
    assert difference(list(open_video(path))[-1].image, FRAMES[-1]) < 2.5


def test_avi_cut_between_two_frames(tmp_path):
    path = write_video(tmp_path / "a.avi", FRAMES)
    path.write_bytes(b"00dc".join(path.read_bytes().split(b"00dc")[:12]))
    with pytest.raises(InputError, match="cut short"):
        list(open_video(path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.avi", b"", "is empty"),
        ("text.avi", b"words " * 500, "not a video"),
        ("notes.txt", b"words\n" * 500, "not a video"),
        ("text.png", b"words " * 500, "not an image"),
        ("text.dcm", b"words " * 500, "DICOM"),
        ("huge.pgm", b"P5 9000 9000 255 ", "the limit is"),
        ("list.avi", b"ffconcat version 1.0\nfile real.avi\n", "not a video"),
        ("list.m3u8", b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.avi\n#EXT-X-ENDLIST\n", "not a video"),
    ],
)
def test_bad_files_name_themselves_and_the_cause(tmp_path, name, content, cause):
    write_video(tmp_path / "real.avi", FRAMES[:2])
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        list(open_video(tmp_path / name))


def test_an_unknown_codec_is_named_as_the_cause(tmp_path):
    path = write_video(tmp_path / "a.mkv", FRAMES[:2])
    path.write_bytes(path.read_bytes().replace(b"V_MJPEG", b"V_OTHER"))
    with pytest.raises(InputError, match="codec that FFmpeg cannot decode"):
        open_video(path)


def test_sound_is_no_video(tmp_path):
    with wave.open(str(tmp_path / "sound.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    with pytest.raises(InputError, match="not a video"):
        open_video(tmp_path / "sound.wav")


def test_stills_read_as_a_viewer_shows_them(tmp_path):
    picture = scan()
    picture[60, 70] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture)).save(tmp_path / "turned.jpg", quality=98, exif=exif)
    Image.fromarray(picture.astype(np.uint16) * 16).save(tmp_path / "12 bits.png")
    Image.fromarray(picture.astype(np.uint16) * 257).save(tmp_path / "16 bits.tif")
    cv2.imwrite(str(tmp_path / "12 bits of colour.png"), np.dstack([picture.astype(np.uint16) * 16] * 3))
    Image.fromarray(picture).convert("P").save(tmp_path / "palette.png")
    deep = picture.astype(np.uint16) * 16
    (tmp_path / "12 bits.jpg").write_bytes(imagecodecs.jpeg8_encode(deep, level=99, bitspersample=12))
    (tmp_path / "12 bits.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, reversible=True))
    (tmp_path / "lossless.jpg").write_bytes(imagecodecs.jpeg8_encode(picture, lossless=True))
    Image.fromarray(picture).save(tmp_path / "misnamed.dcm", "JPEG", quality=98)
    hidden = np.where(picture == 0, 255, picture).astype(np.uint8)
    Image.fromarray(np.dstack([hidden] * 3 + [(picture > 0) * np.uint8(255)])).save(tmp_path / "clear.png")
    for path in tmp_path.iterdir():
        (frame,) = open_video(path)
        assert difference(frame.image, picture) < 1, path.name


def test_folder_listing(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "loop").symlink_to(tmp_path)
    wanted = [write_video(tmp_path / "b.AVI", FRAMES[:1]), save(dicom(scan()), tmp_path / "study" / "IM0001")]
    for name in ("._b.avi", "notes.txt", "DICOMDIR"):
        (tmp_path / name).write_text("words")
    listing = list_scans(tmp_path)
    assert (listing.scans, listing.passed_over) == (wanted, 3)
