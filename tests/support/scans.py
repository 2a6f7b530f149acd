"""Synthetic scans, saved in the ways that users save real ones."""

import os
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
from pydicom import Dataset, uid

from edge_infer import open_video
from edge_infer.synthetic import FOUR_CHAMBERS, TWO_CHAMBERS, draw_scan

SHAPES = {"four": FOUR_CHAMBERS, "two": TWO_CHAMBERS, "other": ((0.5, 0.6, 0.3, 0.07), (0.5, 0.35, 0.15, 0.04))}
PATIENT_NAME = "SECRETNAME"
TINY_RECIPE = [
    *("--backbone", "test_efficientnet", "--no-pretrained", "--size", 64, "--batch-size", 16),
    *("--learning-rate", 0.004, "--synthetic-unknowns", 0.3, "--unknown", "other"),
]


def scan(shape="four", seed=0, height=120, width=140):
    rng = np.random.default_rng(seed)
    return draw_scan(SHAPES[shape], rng, height, width, squeeze=rng.uniform(0, 0.25))


def scans(shape="four", count=10, seed=0):
    return [scan(shape, 1000 * seed + index) for index in range(count)]


def on_screen(picture):
    """A 480 x 640 screen with the scan at (150, 80) to (550, 440), and a name in a banner and in a corner."""
    screen = np.zeros((480, 640), np.uint8)
    screen[80:440, 150:550] = cv2.resize(picture, (400, 360))
    screen[:45] = 70
    cv2.putText(screen, f"{PATIENT_NAME} 1950-01-01", (180, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    for line in range(4):
        cv2.putText(screen, PATIENT_NAME, (100, 100 + 20 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255, 1)
    screen[100:300, 610:622] = np.linspace(255, 0, 200)[:, None]
    return screen


def write_video(path, frames, codec="mjpeg", pix_fmt="yuvj420p", times_ms=None, options=None, rotation=0):
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 30)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt, stream.codec_context.bit_rate = pix_fmt, 8_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.dstack([image] * 3), format="rgb24")
            if times_ms:
                frame.pts, frame.time_base = times_ms[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def dicom(pixels, photometric="MONOCHROME2", bits=8, **tags):
    data = Dataset()
    data.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    data.Modality, data.PatientName = "US", PATIENT_NAME
    # A file's digest decides its split, so a random UID would train another model on every run.
    data.SOPInstanceUID = uid.generate_uid(entropy_srcs=[np.asarray(pixels).tobytes().hex()])
    data.set_pixel_data(np.asarray(pixels), photometric, bits, generate_instance_uid=False)
    data.update(tags)
    return data


def save(data, path):
    data.save_as(path, enforce_file_format=True)
    return path


def cut(path, share=0.6):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    return path


def command(*arguments):
    return [sys.executable, "-m", "edge_infer", *map(str, arguments)]


def cli(*arguments, status=0, **options):
    """Runs the command as on a machine with no GPU, so that it gives the same results on every machine."""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command(*arguments), capture_output=True, text=True, check=False, env=hidden, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def without(modules, *arguments):
    """Runs the command as if these modules were not installed, and with no GPU."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules!r})); from edge_infer.cli import main; main()"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    line = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, env=hidden)


def count_frames_traced(path):
    """How many frames a file gives, and the most bytes that were held at once while it was read."""
    open_video(path)  # for its imports
    tracemalloc.start()
    count = sum(1 for _ in open_video(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return count, peak
