"""Loads a model for a command. Unlike the library, a command may stop to build an engine."""

from collections import defaultdict
from pathlib import Path

from edge_infer.cli.terminal import TerminalProgress, say
from edge_infer.errors import BackendError, EngineMissingError
from edge_infer.views.classifier import ViewClassifier


def load_classifier(model: Path | None, backend: str, threads: int | None) -> ViewClassifier:
    try:
        return ViewClassifier.load(model, backend, threads=threads)
    except EngineMissingError:  # only a backend that was asked for by name raises this
        from edge_infer.export.build import build

        say("This model has no sound TensorRT engine for this machine, so one is built first.")
        build(model, progress=TerminalProgress())
    return ViewClassifier.load(model, backend, threads=threads)


def build_if_missing(model: Path | None, backend: str | None) -> None:
    """For `bench`, which times every backend unless one is named."""
    try:
        if backend in (None, "tensorrt"):
            load_classifier(model, "tensorrt", None).close()
    except BackendError as error:
        if backend:
            raise
        if isinstance(error.__context__, EngineMissingError):
            say(f"The build failed: {error}")


def describe_backend(classifier: ViewClassifier) -> str:
    names = defaultdict(list)
    for name, cause in classifier.passed_over.items():
        names[cause if "edge-infer build" in cause else cause.partition(";")[0]].append(name)
    reasons = "; ".join(f"not {' or '.join(group)}, since {cause}" for cause, group in names.items())
    return f"Backend: {classifier.backend}" + (f" ({reasons})." if reasons else ".")
