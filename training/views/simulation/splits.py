"""Brings simulated views into a training run, beside its real files or in place of them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edge_infer.data import UNKNOWN
from edge_infer.data.samples import Sample
from edge_infer.errors import UsageError
from edge_infer.training.recipe import Recipe
from edge_infer.training.splits import assign_splits
from edge_infer.training.views.simulation.hearts import read_hearts
from edge_infer.training.views.simulation.samples import simulated_samples


def split_hearts(folder: Path, recipe: Recipe, settled: Mapping[str, str], with_real_files: bool) -> list[Sample]:
    """A sample for each heart and view. Hearts set the threshold only if there is no real file to do so.

    `settled` maps digests to the splits of an earlier training.
    """
    held_out = ("val",) if with_real_files else ("calibration", "val")
    hearts = read_hearts(folder)
    if len(hearts) <= len(held_out):
        raise UsageError(f"{folder}: has too few different hearts to hold some out; it takes {len(held_out) + 1}")
    samples: list[Sample] = [
        replace(sample, label=UNKNOWN) if recipe.is_unknown(sample.label) else sample
        for sample in simulated_samples(hearts)
    ]
    roles = {digest: split if split in held_out else "train" for digest, split in settled.items()}
    return assign_splits(samples, recipe.seed, held_out, roles)
