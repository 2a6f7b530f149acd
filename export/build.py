"""Readies a model for TensorRT on this machine: builds its engine, checks it and stores it. Needs no torch."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from edge_infer.backends import Backend, Network, load_backend
from edge_infer.backends.base import ENGINES
from edge_infer.backends.engines import SUFFIX, Engine, engine_cache, find_engine, fused_head_obstacle
from edge_infer.backends.tensorrt import TensorRtBackend
from edge_infer.backends.tensorrt_library import TensorRt, load_tensorrt
from edge_infer.errors import BackendError, EngineMissingError, InputError, OtherModalityError
from edge_infer.export.engine import compile_engine
from edge_infer.export.margin import MOST_CHANGED
from edge_infer.kernels.cuda.driver import CudaError, Gpu, open_gpu
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.sources import expand_folders
from edge_infer.system import cache
from edge_infer.system.gpu import gpu_errors
from edge_infer.tasks import TASKS


@dataclass
class Comparison:
    """Unsmoothed decisions of the engine, against those of the backend that fitted the statistics."""

    frames: int = 0
    changed: int = 0
    errors: list[InputError] = field(default_factory=list)


@dataclass(frozen=True)
class Built:
    path: Path
    head_inside: bool
    gpu: str | None  # the one on which the engine reproduced the probes. With None, it has not been run.
    comparison: Comparison


def find_builder() -> tuple[TensorRt, Gpu | None]:
    """TensorRT and the GPU to build for. Raises BackendError if no engine can be built here."""
    library = load_tensorrt()
    try:
        return library, open_gpu(0)
    except CudaError as error:
        if not library.rtx:
            raise BackendError(f"TensorRT builds for the GPU that it runs on, and {error}") from error
        return library, None


def build(
    model: str | PathLike[str] | None = None,
    clips: Iterable[str | PathLike[str]] = (),
    *,
    force: bool = False,
    in_model_folder: bool = False,
    progress: Progress = SILENT,
) -> Built:
    """Put an engine for a model, or the starter, in the user's cache. A sound one is reused unless `force`.

    An engine is stored only if it reproduces the probes, and changes at most MOST_CHANGED of the decisions on `clips`.
    """
    files, _ = expand_folders([Path(clip) for clip in clips])
    folder = ModelFolder.open(model)
    network = folder.network()
    with gpu_errors():
        if files:
            open_gpu(0)
        library, gpu = find_builder()
        found = None if force else _reuse(network, library, gpu)
        engine, backend = found or _compile(network, library, gpu, progress)
    comparison = Comparison()
    if backend:
        try:
            network.check_probes(backend.infer)
            comparison = _compare(folder, backend, files, progress)
        except BackendError:
            for path in cache.stored(engine_cache(), engine.key, SUFFIX):
                path.unlink()
            raise
    path = cache.store(engine_cache(), engine.key, SUFFIX, engine.content)
    if in_model_folder and network.folder:
        path = cache.store(network.folder / ENGINES, engine.key, SUFFIX, engine.content)
    return Built(path, engine.head_inside, gpu.name if gpu else None, comparison)


def _reuse(network: Network, library: TensorRt, gpu: Gpu | None) -> tuple[Engine, Backend | None] | None:
    with suppress(EngineMissingError):
        engine = find_engine(network, library, gpu)
        return engine, TensorRtBackend(network, 1, engine) if gpu else None
    return None


def _compile(network: Network, library: TensorRt, gpu: Gpu | None, progress: Progress) -> tuple[Engine, Backend | None]:
    if obstacle := fused_head_obstacle(network, gpu):
        progress.note(f"The head goes into the engine: {obstacle}.")
    progress.note(f"Building an engine with {library.version}. This can take several minutes, once.")
    engine = compile_engine(network, obstacle is not None, library, gpu)
    return engine, TensorRtBackend(network, 1, engine) if gpu else None


def _compare(model: ModelFolder[Any], backend: Backend, files: list[Path], progress: Progress) -> Comparison:
    comparison = Comparison()
    if not files:
        return comparison
    task = TASKS[model.manifest.task]
    task.check_model(model)
    ours = task.classifier(model, backend)
    theirs = task.classifier(model, load_backend(model.network(), model.manifest.fitted_by))
    for path in progress.track(files, "Comparing", len(files)):
        try:
            for picture in task.read_pictures(path):
                results = ours.predict(picture), theirs.predict(picture)
                comparison.frames += 1
                comparison.changed += len({result.word if result.accepted else None for result in results}) > 1
        except OtherModalityError as error:
            progress.note(f"Passed over {error}")
        except InputError as error:
            comparison.errors.append(error)
    if comparison.changed > MOST_CHANGED * comparison.frames:
        raise BackendError(
            f"the engine changes {comparison.changed} of {comparison.frames} decisions, where {MOST_CHANGED:.0%} is "
            f"allowed, so it is not cached; export the model again at a higher precision, and without --tensorrt"
        )
    return comparison
