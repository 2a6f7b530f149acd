"""The training loop: Adam on a cosine schedule, the best epoch kept, and resumable to the step."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from edge_infer.errors import ModelError, UsageError
from edge_infer.progress import Progress
from edge_infer.training import distributed
from edge_infer.training.checkpoint import BEST_WEIGHTS, RESUME_STATE, read_tensors, write_tensors

SAVE_EVERY_S = 120.0


class Objective(Protocol):
    """What the loop needs to know of a problem."""

    steps_per_epoch: int
    judged_by: str  # the figure whose lowest value chooses the epoch

    def losses(self, network: nn.Module, epoch: int, start: int) -> Iterator[torch.Tensor]:
        """The loss of each training step of an epoch, from step `start` on."""

    def validate(self, network: nn.Module) -> dict[str, float]:
        """Figures on held-out data."""


def mixed_precision(device: torch.device, bfloat16: bool = False) -> torch.autocast:
    """Float16 on a GPU. A CPU stays in float32 unless told, since only some have instructions for bfloat16."""
    if device.type == "cpu":
        return torch.autocast("cpu", torch.bfloat16, enabled=bfloat16)
    return torch.autocast(device.type, torch.float16)


class Trainer:
    """Trains `network` into a checkpoint folder, going on from whatever state is saved there."""

    def __init__(self, network: nn.Module, folder: Path, device: torch.device) -> None:
        self._network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._folder = folder
        self._optimiser = torch.optim.Adam(self._network.parameters(), fused=True)
        self._scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")
        self._step = 0
        self._history: list[dict[str, float]] = []
        self._saved_at = time.monotonic()
        if distributed.on_rank_zero((folder / RESUME_STATE).exists):
            self._restore()
        else:
            distributed.broadcast_weights(self._network)
            self._save()  # before any weights, so that weights with no resume state mean a finished run

    def run(self, objective: Objective, epochs: int, learning_rate: float, seed: int, progress: Progress) -> None:
        if not (steps := objective.steps_per_epoch // distributed.world_size()) and epochs:
            raise UsageError(
                f"an epoch has {objective.steps_per_epoch} steps, too few for {distributed.world_size()} processes"
            )
        seed += distributed.rank()
        if self._step:
            progress.note(f"Resuming at step {self._step} of {epochs * steps}.")
        for epoch in range(len(self._history), epochs):
            start = self._step - epoch * steps
            self._network.train()
            torch.manual_seed(seed + (self._step << 32))
            losses = islice(objective.losses(self._network, epoch, distributed.rank() * steps + start), steps - start)
            for loss in progress.track(losses, f"Epoch {epoch + 1}/{epochs}", steps - start):
                self._descend(loss, learning_rate * (1 + math.cos(math.pi * self._step / (epochs * steps))) / 2)
                # Seeded by step, dropout repeats itself after a resume with no generator state to store.
                torch.manual_seed(seed + (self._step << 32))
                if time.monotonic() - self._saved_at > SAVE_EVERY_S:
                    self._save()
            self._end_epoch(objective, epochs, progress)
        distributed.on_rank_zero(lambda: self._finish(epochs))
        distributed.destroy_process_group()

    def _finish(self, epochs: int) -> None:
        if not epochs:
            write_tensors(self._folder / BEST_WEIGHTS, self._network.state_dict(), {"epoch": 0})
        (self._folder / RESUME_STATE).unlink()

    def _descend(self, loss: torch.Tensor, learning_rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        self._scaler.scale(loss).backward()
        distributed.average_gradients(self._network)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        self._step += 1

    def _end_epoch(self, objective: Objective, epochs: int, progress: Progress) -> None:
        self._network.eval()
        with torch.no_grad():
            measured = distributed.on_rank_zero(lambda: objective.validate(self._network))
        epoch = len(self._history) + 1
        if not math.isfinite(measured["val_loss"]):
            raise ModelError(f"training diverged in epoch {epoch}; start again with a lower --learning-rate")
        best = all(measured[objective.judged_by] < earlier[objective.judged_by] for earlier in self._history)
        self._history.append({"epoch": epoch, **measured})
        if best and not distributed.rank():
            write_tensors(self._folder / BEST_WEIGHTS, self._network.state_dict(), self._history[-1])
        self._save()
        figures = ", ".join(f"{name} {value:.4f}" for name, value in measured.items())
        progress.note(f"Epoch {epoch}/{epochs}: {figures}{' (best so far)' if best else ''}")

    def _save(self) -> None:
        if distributed.rank():
            return
        tensors = {f"network/{name}": tensor for name, tensor in self._network.state_dict().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
        facts = {
            "step": self._step,
            "history": self._history,
            "scaler": self._scaler.state_dict(),
            "processes": distributed.world_size(),
        }
        write_tensors(self._folder / RESUME_STATE, tensors, facts)
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        tensors, facts = read_tensors(self._folder / RESUME_STATE)
        if (processes := facts.get("processes", 1)) != distributed.world_size():
            raise UsageError(f"{self._folder}: was begun with {processes} processes; use as many, or --force")
        owners: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, tensor in tensors.items():
            owner, _, name = key.partition("/")
            owners[owner][name] = tensor
        self._network.load_state_dict(owners.pop("network"))
        parameters = list(self._network.parameters())
        # Fused Adam walks raw memory, so each moment must be laid out as its parameter is.
        state = {
            int(index): {
                name: torch.empty_like(parameters[int(index)]).copy_(tensor) if name != "step" else tensor
                for name, tensor in moments.items()
            }
            for index, moments in owners.items()
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        if facts["scaler"]:
            self._scaler.load_state_dict(facts["scaler"])
        self._step, self._history = facts["step"], facts["history"]
