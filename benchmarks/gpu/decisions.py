"""Counts the pictures on which a starter model decides otherwise on the GPU than in float32 on the CPU."""

import shutil
import sys
from pathlib import Path

import cv2

from benchmarks.gpu.contest import record
from benchmarks.gpu.turns import preparing
from edge_infer import FrameResult, ViewClassifier, XrayClassifier, XrayResult
from edge_infer.xray.enroll import enroll

BACKEND = "cuda"
_CLASSES, _SHOTS = 3, 5


def decision(result: FrameResult | XrayResult) -> str | None:
    """The reason for a rejection, or else the name that was given."""
    return result.reason or (result.view if isinstance(result, FrameResult) else result.label)


def enrol_first(films: list[Path]) -> Path:
    """The classes are arbitrary, so votes are close, and rounding has the best chance to turn one."""
    for number, film in enumerate(films[: _CLASSES * _SHOTS]):
        folder = Path("support", f"class {number % _CLASSES}")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(film, folder / f"{number}.png")
    enroll("support", "enrolled")
    return Path("enrolled")


def main(name: str, pictures: Path) -> None:
    task = name.removeprefix("decisions-")
    paths = sorted((pictures / task).rglob("*.png"))
    kind, model = ViewClassifier, None
    if task == "xray" and paths:
        kind, model, paths = XrayClassifier, enrol_first(paths), paths[_CLASSES * _SHOTS :]
    if not paths:
        sys.exit(f"there are too few PNG files in the folder {task} of --pictures")
    images = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]
    with kind.load(model, BACKEND) as gpu, kind.load(model, "onnxruntime", threads=2) as cpu:
        pairs = [(gpu.predict(image), cpu.predict(image)) for image in images]
    result = {
        "pictures": len(pairs),
        "accepted": sum(exact.accepted for _, exact in pairs),
        "changed": sum(decision(found) != decision(exact) for found, exact in pairs),
        "worst_score_error": max(abs(found.score / exact.score - 1) for found, exact in pairs),
    }
    record(name, result)


if __name__ == "__main__":
    with preparing():
        main(sys.argv[1], Path(sys.argv[2]))
