"""Spreads files over a Ray cluster, with one loaded model for each worker. Outcomes come back in order."""

import logging
import os
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2

from edge_infer.archive.jobs import Job, Outcome
from edge_infer.backends import GPU_BACKENDS
from edge_infer.errors import BackendError, EdgeInferError, UsageError
from edge_infer.model_folder import LoadedModel, Observer
from edge_infer.outputs.rows import Row
from edge_infer.sources import InputFile

_LANES_FOR_A_GPU = 3
_log = logging.getLogger(__name__)


class _Worker:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder

    def run(self, files: list[InputFile]) -> list[tuple[Outcome, list[Row]]] | EdgeInferError:
        """An error is returned, since Ray would wrap a raised one in a traceback."""
        rows: list[Row] = []
        observer = Observer(on_step=lambda step: rows.append(step.result))
        done = []
        try:
            for outcome in self._job.outcomes(self._classifier, files, observer):
                done.append((outcome, rows.copy()))
                rows.clear()
        except EdgeInferError as error:
            return error
        return done

    @cached_property
    def _classifier(self) -> LoadedModel:
        cv2.setNumThreads(0)
        try:
            os.chdir(self._folder)  # the process is ours, and relative paths must mean what they do to the user
        except OSError as error:
            raise BackendError(f"a worker cannot see {self._folder}; mount the files alike on every machine") from error
        classifier: LoadedModel = self._job.load()
        return classifier


def spread(
    job: Job, files: list[InputFile], address: str, on_row: Callable[[Row], object]
) -> Generator[Outcome, None, None]:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # as Ray would
    if address == "local":  # Ray would start a cluster, whose head looks for cloud metadata on the network
        raise UsageError("--ray or RAY_ADDRESS is 'local'; give the address of a cluster that is running, or auto")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ours := not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            fix = "start one as docs/archives.md shows, or set RAY_AUTH_MODE=token if it asks for a token"
            raise BackendError(f"there is no Ray cluster at {address} that answers; {fix}") from error
    workers: list[Any] = []
    try:
        size = job.task.files_per_batch
        batches = [files[at : at + size] for at in range(0, len(files), size)]
        workers = _start_workers(job, len(batches))
        _log.info("Spreading %d files over %d workers.", len(files), len(workers))
        for done in ray.util.ActorPool(workers).map(lambda worker, batch: worker.run.remote(batch), batches):
            if isinstance(done, EdgeInferError):
                raise done
            for outcome, rows in done:
                for row in rows:
                    on_row(row)
                yield outcome
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise BackendError(f"a Ray worker failed ({cause}); the same command goes on from here") from error
    finally:
        for worker in workers:
            ray.kill(worker)
        if ours:
            ray.shutdown()


def _start_workers(job: Job, most: int) -> list[Any]:
    """One for each GPU if the backend can use them, and otherwise one for each `threads` cores."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    on_gpus = job.backend in ("auto", *GPU_BACKENDS) and any(node.get("GPU") for node in nodes)
    threads = job.threads or (_LANES_FOR_A_GPU if on_gpus else 1)
    kind, each = ("GPU", 1) if on_gpus else ("CPU", threads)
    if not (count := sum(int(node.get(kind, 0) // each) for node in nodes)):
        raise BackendError(f"no machine of the Ray cluster has {threads} cores; lower --threads")
    needs = {"num_gpus": 1, "num_cpus": 0} if on_gpus else {"num_cpus": threads}
    remote = ray.remote(_Worker).options(max_restarts=3, max_task_retries=3, **needs)
    shared = ray.put(replace(job, threads=threads))
    return [remote.remote(shared, Path.cwd()) for _ in range(min(count, most))]
