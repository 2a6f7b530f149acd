"""Times `run --images` beside a plain torch script, and training beside DSN, interleaved in one run. Prints JSON.

python benchmarks/chest_speed.py CHECKPOINT ENROLLED_MODEL PNG_FOLDER
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from edge_infer import XrayClassifier
from edge_infer.model_folder import ModelFolder
from edge_infer.preprocess.levels import stretch_levels
from edge_infer.progress import Progress
from edge_infer.system.cores import usable_cores
from edge_infer.system.machine import describe_machine
from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.fewshot.train import train_fewshot

FILES, ROUNDS = 400, 3


class Films(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], size_px: int) -> None:
        self.paths, self.size_px = paths, size_px

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(self.paths[index]).convert("L").resize((self.size_px,) * 2, Image.Resampling.BOX)
        return torch.from_numpy(stretch_levels(np.array(image)))[None]


@torch.inference_mode()
def plain_script(checkpoint: Path, model: Path, folder: Path, workers: int) -> float:
    """Pillow, a DataLoader and torch, with the same weights and prototypes and no gate. Gives its loop's seconds."""
    trained = XrayCheckpoint.read(checkpoint)
    network = trained.best_network(checkpoint)[0].to(memory_format=torch.channels_last)
    prototypes = torch.from_numpy(ModelFolder.open(model).head.ensemble.prototypes)[:, :, None]
    started = time.perf_counter()
    for pixels in torch.utils.data.DataLoader(
        Films(sorted(folder.iterdir()), trained.recipe.size_px), 16, num_workers=workers
    ):
        network.log_probabilities(prototypes, network.embed(network.encoder.backbone(pixels))).exp().tolist()
    return time.perf_counter() - started


def link(pngs: list[Path], folder: Path, count: int) -> Path:
    folder.mkdir()
    for number, path in enumerate(islice(cycle(pngs), count)):
        (folder / f"{number:05}.png").symlink_to(path.absolute())
    return folder


def run_command(*arguments: object) -> tuple[float, int]:
    """A Python process's seconds, from start to end, and its peak memory in MiB."""
    # A child starts with its parent's peak, so a small process stands between.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, sys.executable, *map(str, arguments)], capture_output=True, check=True
    )
    assert b"error" not in done.stderr.lower(), done.stderr
    return time.perf_counter() - started, int(done.stdout.split()[-1]) // 1024


def time_scoring(checkpoint: Path, model: Path, pngs: list[Path], scratch: Path) -> dict:
    folder, ours = link(pngs, scratch / "timed", FILES), XrayClassifier.load(model)
    command = ["-m", "edge_infer", "run", "--model", model, "--output", scratch / "rows.jsonl", "--images"]

    def in_python() -> float:
        started = time.perf_counter()
        ours.predict_batch(sorted(folder.iterdir()))
        return time.perf_counter() - started

    passes = {"ours, loop": in_python, "ours, command": lambda: run_command(*command, folder)[0]}
    for workers in range(usable_cores() + 1):
        passes[f"plain loop, {workers} workers"] = lambda n=workers: plain_script(checkpoint, model, folder, n)
    passes["plain command"] = lambda: run_command(__file__, "--plain", checkpoint, model, folder)[0]
    times_s = {name: [] for name in passes}
    for _ in range(ROUNDS):
        for name, run in passes.items():
            time.sleep(0.5)
            times_s[name].append(run())
    rates = {name: round(FILES / statistics.median(values), 1) for name, values in times_s.items()}
    best = max(rate for name, rate in rates.items() if name.startswith("plain loop"))
    return {
        "files": FILES,
        "films_a_second": rates,
        "ratio_of_loops": round(rates["ours, loop"] / best, 2),
        "ratio_of_commands": round(rates["ours, command"] / rates["plain command"], 2),
        "peak_memory_mib": {n: run_command(*command, link(pngs, scratch / str(n), n))[1] for n in (1_000, 10_000)},
    }


class Stopwatch(Progress):
    """Notes how long each training episode takes."""

    def __init__(self) -> None:
        self.steps_ms: list[float] = []

    def track(self, items, title, total):
        started = time.perf_counter()
        for item in items:
            yield item
            if title.startswith("Epoch"):
                self.steps_ms.append(1000 * (time.perf_counter() - started))
            started = time.perf_counter()


def time_training(checkpoint: Path, scratch: Path) -> dict:
    """The checkpoint's backbone under the paper's 30 subspaces of 512 -> 64, or under DSN's one."""
    trained, report = XrayCheckpoint.read(checkpoint), {}
    for mode, frozen in (("end to end", False), ("frozen", True)):
        watches = {"subspaces": Stopwatch(), "dsn": Stopwatch()}
        for method in [*watches] * 2:
            changes = {"frozen": frozen, "method": method, "hidden": 512, "embedding": 64, "epochs": 1, "episodes": 12}
            recipe = replace(trained.recipe, **changes)
            train_fewshot(trained.data, scratch / "run", recipe, force=True, progress=watches[method])
        report[mode] = {method: round(statistics.median(watch.steps_ms), 1) for method, watch in watches.items()}
    return report


def main(checkpoint: Path, model: Path, pngs: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        report = {
            "machine": describe_machine(),
            "scoring": time_scoring(checkpoint, model, sorted(pngs.glob("*.png")), Path(scratch)),
            "training_ms_an_episode": time_training(checkpoint, Path(scratch)),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--plain"]:
        plain_script(*map(Path, sys.argv[2:]), usable_cores())
    elif len(sys.argv) == 4:
        main(*map(Path, sys.argv[1:]))
    else:
        sys.exit(__doc__)
