"""Counts the pictures on which a starter model decides otherwise on the GPU than in float32 on the CPU."""

import sys
from pathlib import Path

import cv2

from benchmarks.gpu.contest import record
from benchmarks.gpu.turns import preparing
from edge_infer import FrameResult, ViewClassifier, XrayClassifier, XrayResult


def decision(result: FrameResult | XrayResult) -> str | None:
    """The reason for a rejection, or else the name that was given."""
    return result.reason or (result.view if isinstance(result, FrameResult) else result.label)


def main(name: str, pictures: Path) -> None:
    task = name.removeprefix("decisions-")
    kind = {"views": ViewClassifier, "xray": XrayClassifier}[task]
    images = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted((pictures / task).rglob("*.png"))]
    if not images:
        sys.exit(f"there is no PNG file in the folder {task} of --pictures")
    with kind.load(backend="cuda") as gpu, kind.load(backend="onnxruntime", threads=2) as cpu:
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
