"""Options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Option

Model = Annotated[Path | None, Option(metavar="DIR", help="A folder from `export`.", show_default="the starter model")]
Out = Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")]
Force = Annotated[bool, Option("--force", help="Replace an existing model folder.")]
BackendName = Annotated[str, Option(help="auto, tensorrt, cuda, onnxruntime-cuda, native or onnxruntime.")]
Rate = Annotated[float, Option(help="Share of good frames or films that may be rejected.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Threads = Annotated[int | None, Option(help="CPU threads for the model.", show_default="every core, up to 8")]


class Precision(str, Enum):
    fp32 = "fp32"
    fp16 = "fp16"
    int8 = "int8"


class VoteRule(str, Enum):
    soft = "soft"
    hard = "hard"


class ScorerName(str, Enum):
    plain = "mahalanobis"
    relative = "relative-mahalanobis"
    normalised = "normalised-mahalanobis"
    normalised_relative = "normalised-relative-mahalanobis"
