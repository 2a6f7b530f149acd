"""Streams batches of frames from disk, the same for a seed however many workers read them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import RandAugment

from edge_infer.arrays import Picture
from edge_infer.data import UNKNOWN
from edge_infer.data.samples import Sample
from edge_infer.errors import InputError
from edge_infer.preprocess import prepare_frame
from edge_infer.sources import Frame
from edge_infer.training.recipe import Recipe
from edge_infer.training.views.augment import as_another_scanner, as_same_scanner, augmented_inputs, vary_simulated
from edge_infer.training.views.simulation.samples import SimulatedSample
from edge_infer.training.views.unknowns import scramble

# A clip is decoded once for all the frames that are drawn from it. Shuffling within a chunk then spreads
# those frames over this many batches.
_BATCHES_PER_CHUNK = 8
# Frames left as their own scanner drew them, and the share of those that get RandAugment.
_UNTOUCHED_SHARE = 0.2
_RANDAUGMENT_SHARE = 0.5
# Simulating a picture takes about as long as learning from it, so each is shown on this many screens.
_USES_OF_A_SIMULATED_PICTURE = 2


class Batch(NamedTuple):
    pixels: torch.Tensor  # (batch, 1, size, size) uint8
    targets: torch.Tensor  # (batch,)
    real: torch.Tensor  # (batch,) bool, false for a simulated picture


class Draw(NamedTuple):
    sample: Sample
    frame: int


def epoch_draws(samples: list[Sample], recipe: Recipe, rng: Generator) -> list[Draw]:
    """One epoch's frames, with those of one visit to a sample side by side."""
    real = [sample for sample in samples if not sample.simulated]
    simulated = [sample for sample in samples if isinstance(sample, SimulatedSample)]
    visits = _balanced_visits(real, recipe.frames_per_clip, rng) if real else []
    visits += _simulated_visits(simulated, recipe.simulated_frames, rng) if simulated else []
    return [draw for position in rng.permutation(len(visits)) for draw in visits[position]]


def _simulated_visits(samples: list[SimulatedSample], frames: int, rng: Generator) -> list[list[Draw]]:
    """Pictures that no other epoch sees."""
    weights = np.array([sample.weight for sample in samples])
    chosen = rng.choice(len(samples), math.ceil(frames / _USES_OF_A_SIMULATED_PICTURE), p=weights / weights.sum())
    return [[Draw(samples[at], int(rng.integers(2**62)))] * _USES_OF_A_SIMULATED_PICTURE for at in chosen]


def _balanced_visits(samples: list[Sample], frames_per_clip: int, rng: Generator) -> list[list[Draw]]:
    """The same number of frames for every class, with rare classes visited more than once."""
    by_label: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_label[sample.label].append(sample)
    total = sum(min(frames_per_clip, len(sample.usable)) for sample in samples)
    quota = math.ceil(total / len(by_label))
    visits = []
    for _, members in sorted(by_label.items()):
        left = quota
        while left:
            for position in rng.permutation(len(members)):
                sample = members[position]
                frames = rng.permutation(sample.usable)[: min(frames_per_clip, left)]
                visits.append([Draw(sample, int(frame)) for frame in frames])
                left -= len(frames)
    return visits


class Chunks(Dataset[list[Batch] | InputError]):
    """An epoch's frames, in chunks that can each be made alone. `epoch` None is the validation set."""

    def __init__(self, samples: list[Sample], classes: list[str], recipe: Recipe, epoch: int | None) -> None:
        self._classes, self._recipe, self._training = classes, recipe, epoch is not None
        self._seed = [recipe.seed, 0 if epoch is None else epoch + 1]
        if self._training:
            draws = epoch_draws(samples, recipe, np.random.default_rng(self._seed))
            # Batch norm is unsteady on a short last batch.
            draws = draws[: len(draws) - len(draws) % recipe.batch_size or None]
        else:
            draws = [Draw(s, frame) for s in samples for frame in s.spread(recipe.frames_per_clip)]
        self.batch_count = math.ceil(len(draws) / recipe.batch_size)
        size = _BATCHES_PER_CHUNK * recipe.batch_size
        self._chunks = [draws[start : start + size] for start in range(0, len(draws), size)]

    def __len__(self) -> int:
        return len(self._chunks)

    def __getitem__(self, index: int) -> list[Batch] | InputError:
        rng = np.random.default_rng([*self._seed, index + 1])
        wanted: dict[Sample, list[int]] = defaultdict(list)
        for draw in self._chunks[index]:
            wanted[draw.sample].append(draw.frame)
        examples, real = [], []
        try:
            with torch.random.fork_rng(devices=[]):  # RandAugment draws from torch's global generator
                torch.default_generator.manual_seed(int(rng.integers(2**63)))
                for sample, indices in wanted.items():
                    target = [*self._classes, UNKNOWN].index(sample.label)
                    for frame in sample.read(indices):
                        for _ in range(indices.count(frame.index)):
                            made = self._examples(frame, target, sample.simulated, rng)
                            examples += made
                            real += [not sample.simulated] * len(made)
        except InputError as error:
            return error  # raised in a worker, it would arrive as a traceback inside another type
        order = rng.permutation(len(examples))
        pixels = torch.from_numpy(np.stack([examples[at][0] for at in order]))[:, None]
        targets = torch.tensor([examples[at][1] for at in order])
        columns = (column.split(self._recipe.batch_size) for column in (pixels, targets, torch.tensor(real)[order]))
        return [Batch(*batch) for batch in zip(*columns, strict=True)]

    def _examples(self, frame: Frame, target: int, simulated: bool, rng: Generator) -> list[tuple[Picture, int]]:
        recipe = self._recipe
        if not self._training:
            return [(pixels, target) for pixels in augmented_inputs(frame, recipe, 1, rng)]
        if simulated:
            return [(vary_simulated(frame.image, recipe, rng), target)]
        pixels = prepare_frame(frame, recipe.size_px).pixels
        if scrambled := rng.random() < recipe.synthetic_unknowns:
            target = len(self._classes)
        if recipe.scanner_augmentation and rng.random() >= _UNTOUCHED_SHARE:
            return [(as_another_scanner(pixels, rng, scramble if scrambled else None), target)]
        if scrambled:
            pixels = as_same_scanner(pixels, rng, scramble)
        if rng.random() < _RANDAUGMENT_SHARE:
            pixels = np.asarray(RandAugment()(Image.fromarray(pixels)))
        return [(pixels, target)]

    def batches(self, workers: int, start: int = 0) -> Iterator[Batch]:
        """The batches from number `start` on."""
        first, skip = divmod(start, _BATCHES_PER_CHUNK)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=range(first, len(self)),
            num_workers=workers,
            worker_init_fn=_use_one_thread,
            generator=torch.Generator(),  # or it would take a number from the global one
        )
        for chunk in loader:
            if isinstance(chunk, InputError):
                raise chunk
            yield from chunk[skip:]
            skip = 0


def _use_one_thread(_: int) -> None:
    cv2.setNumThreads(0)
