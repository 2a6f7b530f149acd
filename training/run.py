"""Opens a checkpoint folder for training: a new run, one to resume, or one that has finished."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edge_infer.data.samples import Sample, count_patients
from edge_infer.errors import UsageError
from edge_infer.model_folder import CHECKPOINT
from edge_infer.progress import Progress
from edge_infer.system import atomic
from edge_infer.training import distributed
from edge_infer.training.checkpoint import BEST_WEIGHTS, CHECKPOINT_FILES, RESUME_STATE, Checkpoint

_START_AGAIN = "choose another --out, or start again with --force"


@contextmanager
def open_run(kind: type[Checkpoint[Any, Any]], out: Path, recipe: Any, force: bool) -> Iterator["TrainingRun"]:
    """Claim `out` for the one process that writes. Call it before the data is read, so a wrong call fails at once."""
    with nullcontext() if distributed.rank() else atomic.claim(out):
        yield TrainingRun(kind, out, recipe, force)


class TrainingRun:
    """Nothing is written until `begin`."""

    def __init__(self, kind: type[Checkpoint[Any, Any]], out: Path, recipe: Any, force: bool) -> None:
        self.out, self._force = out, force
        self._earlier = earlier = kind.read(out) if (out / CHECKPOINT).exists() and not force else None
        if earlier is None:
            atomic.check_replaceable(out, CHECKPOINT_FILES, force)
        elif changed := [name for name, value in asdict(recipe).items() if getattr(earlier.recipe, name) != value]:
            raise UsageError(f"{out}: was trained with another {', '.join(changed)}; {_START_AGAIN}")
        self.resuming = earlier is not None and (out / RESUME_STATE).exists()

    def has_finished(self, checkpoint: Checkpoint[Any, Any], progress: Progress) -> bool:
        if not (earlier := self._earlier):
            return False
        if (earlier.splits, earlier.labels_digest) != (checkpoint.splits, checkpoint.labels_digest):
            raise UsageError(f"{self.out}: was trained on other files, labels or splits; {_START_AGAIN}")
        if finished := not self.resuming and (self.out / BEST_WEIGHTS).exists():
            progress.note(f"{self.out} has already finished training.")
        return finished

    def begin(self, checkpoint: Checkpoint[Any, Any]) -> None:
        def write() -> None:
            if self._earlier is None:
                with atomic.new_folder(self.out, CHECKPOINT_FILES, self._force) as draft:
                    checkpoint.write(draft)

        distributed.on_rank_zero(write)


def describe_splits(samples: list[Sample], progress: Progress) -> tuple[dict[str, str], str]:
    """Each file's split, and a digest that changes if any label does."""
    for split in ("train", "val", "calibration", "test"):
        if members := [sample for sample in samples if sample.split == split and not sample.simulated]:
            labels = ", ".join(sorted({sample.label for sample in members}))
            progress.note(f"{split}: {len(members)} files of {count_patients(members)} patients, in {labels}")
        if hearts := {sample.patient for sample in samples if sample.split == split and sample.simulated}:
            progress.note(f"{split}: simulated views of {len(hearts)} hearts")
    labels_digest = hashlib.sha256("\n".join(sample.label for sample in samples).encode()).hexdigest()
    return {sample.digest: str(sample.split) for sample in samples}, labels_digest
