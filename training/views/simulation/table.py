"""Writes simulated pictures and their label table."""

import csv
from os import PathLike
from pathlib import Path

from PIL import Image

from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.system import atomic
from edge_infer.system.cores import usable_cores
from edge_infer.system.read_ahead import map_ahead
from edge_infer.training.views.simulation.hearts import read_hearts
from edge_infer.training.views.simulation.samples import LABELS, simulated_samples

TABLE, PICTURES = "labels.csv", "simulated"
MOST_PICTURES = 1_000_000


def simulate(
    hearts: str | PathLike[str],
    out: str | PathLike[str],
    count: int = 2200,
    *,
    seed: int = 0,
    force: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write `count` pictures, spread evenly over the labels and the hearts. Returns the label table's path."""
    out = Path(out)
    if not 1 <= count <= MOST_PICTURES:
        raise UsageError(f"the count is {count:,}; expected 1 to {MOST_PICTURES:,}")
    if seed < 0:
        raise UsageError(f"the seed is {seed}; expected 0 or more")
    atomic.check_replaceable(out, (TABLE, PICTURES), force)
    samples = simulated_samples(read_hearts(Path(hearts)))
    with atomic.new_folder(out, (TABLE, PICTURES), force) as draft:
        for label in LABELS[:count]:
            (draft / PICTURES / label).mkdir(parents=True)

        def write_picture(number: int) -> tuple[str, ...]:
            sample = samples[number % len(samples)]
            (frame,) = sample.read([seed * MOST_PICTURES + number])
            path = f"{PICTURES}/{sample.label}/{number:06}.png"
            Image.fromarray(frame.image).save(draft / path, compress_level=1)
            return path, sample.label, f"heart-{sample.heart.digest[:8]}", "simulation"

        with (draft / TABLE).open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(("path", "label", "patient", "source"))
            rows = map_ahead(write_picture, range(count), usable_cores())
            table.writerows(progress.track(rows, "Simulating", count))
    return out / TABLE
