"""Finds a view checkpoint's data again, and what each patient may still be used for."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from edge_infer.data import UNKNOWN
from edge_infer.data.samples import Sample, in_split, read_samples, spelled_as
from edge_infer.errors import UsageError
from edge_infer.progress import Progress
from edge_infer.training.splits import assign_splits
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.training.views.simulation.hearts import read_hearts
from edge_infer.training.views.simulation.samples import simulated_samples


@dataclass(frozen=True)
class Splits:
    training: list[Sample]
    calibration: list[Sample]  # for the threshold
    unknown: list[Sample]  # files of unknown views that are no test, and that training did not see
    test: list[Sample]
    simulated_unknown: list[Sample]  # of the training hearts

    @property
    def simulated_only(self) -> list[str]:
        """The views that have no real training file."""
        real = {sample.label for sample in self.training if not sample.simulated}
        return sorted({sample.label for sample in self.training} - real)

    @property
    def for_statistics(self) -> list[Sample]:
        """The real files if they cover every view. Otherwise simulation, and real files only where it has no such view.

        Means from real files would lie nearer to any real scan than simulated means do, and take in their neighbours.
        """
        if not self.simulated_only:
            return [sample for sample in self.training if not sample.simulated]
        simulated = {sample.label for sample in self.training if sample.simulated}
        return [sample for sample in self.training if sample.simulated or sample.label not in simulated]


def find_splits(
    trained: ViewCheckpoint,
    data: str | PathLike[str] | None,
    progress: Progress,
    hearts: str | PathLike[str] | None = None,
) -> Splits:
    """`data` and `hearts` default to what the checkpoint was trained on."""
    simulated = _find_simulated(trained, hearts)
    no_view = [sample for sample in simulated if sample.split == "train" and sample.label == UNKNOWN]
    if data is None and not trained.data:
        views = [sample for sample in simulated if sample.label in trained.classes]
        return Splits(in_split(views, "train"), in_split(views, "calibration"), [], [], no_view)
    source = trained.find_data(data)
    samples = sorted(read_samples(source, progress), key=lambda sample: sample.digest)
    if simulated:
        samples = spelled_as(trained.classes, samples)
    unknown = [sample for sample in samples if trained.recipe.is_unknown(sample.label)]
    known = [sample for sample in samples if not trained.recipe.is_unknown(sample.label)]
    if unexpected := sorted({sample.label for sample in known} - set(trained.classes)):
        raise UsageError(f"{source}: has the labels {unexpected}, and the checkpoint knows only {trained.classes}")
    gone = len(trained.splits.keys() - {sample.digest for sample in samples + simulated})
    if gone and (new := len({sample.digest for sample in known} - trained.splits.keys())):
        # An edited file looks new, and a patient who was trained on must not set the threshold.
        change = f"{source}: lacks {gone} of the files that training used, and has {new} that it did not"
        if data is None:
            raise UsageError(f"{change}; restore them, or pass it as --data if the new ones are of new patients")
        progress.note(f"{change}. Unless an ID says otherwise, those are taken to be of new patients.")
    known = assign_splits(known, trained.recipe.seed, ("calibration",), trained.splits_in(data, progress))
    training = in_split(known, "train")
    training += [sample for sample in simulated if sample.split == "train" and sample.label in trained.classes]
    if missing := sorted(set(trained.classes) - {sample.label for sample in training}):
        raise UsageError(f"{source}: has no training file for {missing}")

    used = {sample.patient for sample in known if sample.split != "test"}
    unseen, tested = [], list[Sample]()
    for sample in unknown:
        split = trained.splits.get(sample.digest, sample.split)
        if split != "test" and trained.splits.get(sample.digest) not in ("train", "val"):
            unseen.append(sample)
        if split in ("test", None) and sample.patient not in used:
            tested.append(sample)
    return Splits(training, in_split(known, "calibration"), unseen, in_split(known, "test") + tested, no_view)


def _find_simulated(trained: ViewCheckpoint, hearts: str | PathLike[str] | None) -> list[Sample]:
    if trained.hearts is None:
        if hearts is not None:
            raise UsageError("the checkpoint was trained without hearts, so --hearts does not apply")
        return []
    if hearts is None and not Path(trained.hearts).exists():
        raise UsageError(f"{trained.hearts}: the hearts are no longer there; say where they are with --hearts")
    folder = Path(trained.hearts if hearts is None else hearts)
    samples = [sample for sample in simulated_samples(read_hearts(folder)) if sample.digest in trained.splits]
    found = {trained.splits[sample.digest] for sample in samples}
    if not found >= ({"train"} if trained.data else {"train", "calibration"}):
        raise UsageError(f"{folder}: lacks the hearts that the checkpoint was trained on")
    return [replace(sample, split=trained.splits[sample.digest]) for sample in samples]
