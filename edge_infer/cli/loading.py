"""Loads a model for a command. Unlike the library, a command may stop to build an engine."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from edge_infer.archive.jobs import Job
from edge_infer.backends import load_backend
from edge_infer.cli.terminal import TerminalProgress, print_note
from edge_infer.errors import BackendError, EngineMissingError
from edge_infer.model_folder import LoadedModel, ModelFolder

Loaded = TypeVar("Loaded")


def load_job(job: Job) -> Any:
    return _with_engine(job.load, job.model.folder)


def build_if_missing(model: Path | None, backend: str | None) -> None:
    """For `bench`, which times every backend unless one is named."""
    try:
        if backend in (None, "tensorrt"):
            _with_engine(lambda: load_backend(ModelFolder.open(model).network(), "tensorrt"), model)
    except BackendError as error:
        if backend:
            raise
        if isinstance(error.__context__, EngineMissingError):
            print_note(f"The build failed: {error}")


def _with_engine(load: Callable[[], Loaded], model: Path | None) -> Loaded:
    try:
        return load()
    except EngineMissingError:  # only a backend that was asked for by name raises this
        from edge_infer.export.build import build

        print_note("This model has no sound TensorRT engine for this machine, so one is built first.")
        build(model, progress=TerminalProgress())
    return load()


def describe_backend(classifier: LoadedModel) -> str:
    names = defaultdict(list)
    for name, cause in classifier.passed_over.items():
        brief = cause if "edge-infer build" in cause else cause.partition(";")[0]
        names[brief].append(name)
    reasons = "; ".join(f"not {' or '.join(group)}, since {cause}" for cause, group in names.items())
    return f"Backend: {classifier.backend}" + (f" ({reasons})." if reasons else ".")
