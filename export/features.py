"""Runs a backbone over labelled files, for fitting a head to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_infer.arrays import Flags, Floats, Picture
from edge_infer.backends.onnx_runtime import Session
from edge_infer.cores import usable_cores
from edge_infer.fitting.threshold import Features
from edge_infer.preprocess import prepare
from edge_infer.progress import Progress
from edge_infer.read_ahead import map_ahead
from edge_infer.samples import Sample
from edge_infer.sources import Frame
from edge_infer.training.augment import as_same_scanner, renditions, vary_simulated
from edge_infer.training.recipe import Recipe
from edge_infer.training.unknowns import scramble

# Bounds the memory that fitting takes. A covariance of 1,536 features is settled long before this.
_MOST_ROWS = 40_000
_MOST_REDRAWN = 3
_SIMULATED_ROWS = 48  # of each view of each heart


@dataclass(frozen=True)
class Extracted:
    """Features, and which of them come from frames as their own scanner drew them."""

    features: Features
    original: Flags


def extract(
    backbone: Session,
    samples: list[Sample],
    classes: list[str],
    recipe: Recipe,
    title: str,
    progress: Progress,
) -> Extracted:
    """Features of evenly spaced frames of each file, each as it is and as other scanners might show it.

    `backbone` should have one thread, since files are spread over the cores.
    """
    rows_per_file = max(1, _MOST_ROWS // len(samples))
    redrawn = _MOST_REDRAWN if rows_per_file > _MOST_REDRAWN else 1
    frame_count = min(recipe.frames_per_clip, max(1, rows_per_file // (1 + redrawn)))

    def run(sample: Sample) -> list[Floats]:
        rng = np.random.default_rng([recipe.seed, int(sample.digest, 16)])
        if sample.simulated:
            frames = sample.read(sample.spread(_SIMULATED_ROWS))
            return [backbone(vary_simulated(frame.image, recipe, rng)[None, None]) for frame in frames]
        frames = sample.read(sample.spread(frame_count))
        return [backbone(np.stack(renditions(frame, recipe, redrawn, rng))[:, None]) for frame in frames]

    blocks, owners, original = [], list[Sample](), []
    files = progress.track(map_ahead(run, samples, usable_cores()), title, len(samples))
    for frames, sample in zip(files, samples, strict=True):
        for block in frames:
            original += [True] + [False] * (len(block) - 1)
            blocks.append(block)
            owners += [sample] * len(block)
    targets = np.array([classes.index(sample.label) for sample in owners])
    patients = np.array([sample.patient for sample in owners])
    return Extracted(Features(np.concatenate(blocks), targets, patients), np.array(original))


def real_inputs(samples: list[Sample], recipe: Recipe, count: int, redrawn: int = 0) -> Iterator[Picture]:
    """The backbone's input for up to `count` frames, spread over `samples`, each followed by its redrawings."""
    rng = np.random.default_rng(recipe.seed)
    for frame in _spread_frames(samples, count):
        yield from renditions(frame, recipe, redrawn, rng)


def scrambled_inputs(samples: list[Sample], recipe: Recipe, count: int) -> Iterator[Picture]:
    """As `real_inputs`, with each frame's tissue scrambled into no view."""
    rng = np.random.default_rng(recipe.seed)
    for frame in _spread_frames(samples, count):
        yield as_same_scanner(prepare(frame.image, recipe.size_px, frame.region).pixels, rng, scramble)


def _spread_frames(samples: list[Sample], count: int) -> Iterator[Frame]:
    chosen = samples[:: -(-len(samples) // count)]
    for sample in chosen:
        yield from sample.read(sample.spread(count // len(chosen)))
