"""Follows docs/tutorial.md, and holds it and the README to the output that they show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from pydicom.examples import get_path

from edge_infer import open_video
from tests.support.scans import cli
from tests.support.streams import StreamServer

ROOT = Path(__file__).parents[1]
NUMBER = r"(?<![\w.])\d+\.?\d*"


def check_is_printed(shown, printed):
    """The same words. Numbers may differ a little between processors."""
    for line in shown.strip().splitlines():
        alike = [each for each in printed.splitlines() if words(each) == words(line)]
        assert pytest.approx(numbers(line), rel=0.02) in [numbers(each) for each in alike], (line, printed)


def words(line):
    return re.sub(NUMBER, "#", line).split()


def numbers(line):
    return [float(number) for number in re.findall(NUMBER, line)]


def test_the_tutorial(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    frames = [frame.image for frame in open_video(get_path("ybr_color"))]
    text, printed, commands = (ROOT / "docs" / "tutorial.md").read_text(), "", []
    steps = r"^```(\w+)\n(.*?)^```|^    ((?:edge-infer|python) [^\n]*)"
    for language, block, line in re.findall(steps, text, re.MULTILINE | re.DOTALL):
        program, *arguments = shlex.split(line) if line else ["python", "-c", block]
        if language == "text":
            check_is_printed(block, printed)
        elif "--camera" in arguments:  # a stream on the loopback interface stands in for the grabber
            with StreamServer(lambda index: frames[index % len(frames)], 30) as server:
                arguments[arguments.index("--camera") + 1] = server.url
                assert "A4C" in cli(*arguments, "--preview-port", 0, cwd=tmp_path).stdout
        elif program == "edge-infer":
            printed = cli(*arguments, cwd=tmp_path).stdout
            commands.append(arguments[0])
        elif language != "csv":
            hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
            printed = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True, env=hidden)
    assert commands == ["doctor", "run", "evaluate", "calibrate", "evaluate", "build", "bench", "run"]
    assert printed.splitlines()[-1] == "A4C"


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    (shown,) = re.findall(r"\$ edge-infer demo\n(.*?)\n\n", (ROOT / "README.md").read_text(), re.DOTALL)
    check_is_printed(shown, cli("demo", cwd=tmp_path).stdout)
