"""Two local workers under torchrun."""

import os
import socket
import subprocess
import sys

import pytest
import torch

from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.views.checkpoint import ViewCheckpoint

SMALL = ["--backbone", "test_efficientnet", "--no-pretrained", "--size", 32, "--epochs", 2]
# Runs the command, and leaves each worker's last parameters behind.
SCRIPT = """
import os, torch
from edge_infer.cli import main
from edge_infer.training.trainer import Trainer

descend, losses = Trainer._descend, []
def watched(self, loss, rate):
    descend(self, loss, rate)
    losses.append(loss.item())
    torch.save((losses, [p.detach() for p in self._network.parameters()]), f"rank{os.environ['RANK']}.pt")
Trainer._descend = watched
main()
"""


@pytest.mark.parametrize("task", ["views", "fewshot"])
def test_workers_see_other_data_and_hold_the_same_weights(task, table, film_table, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    few = ["--data", film_table, "--features", 8, "--subspaces", 2, "--episodes", 4, "--shots", 2, "--queries", 2]
    arguments = ["train", task, *SMALL, "--out", "out", *(few if task == "fewshot" else ["--data", table])]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    line = [sys.executable, *map(str, (*launcher, "train.py", *arguments))]
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == 0, done.stderr
    assert (done.stderr.count("Epoch 2/2: val"), done.stdout.count("Next:")) == (1, 1)
    (first_losses, first), (second_losses, second) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert len(first_losses) == len(second_losses) >= 4
    assert not set(first_losses) & set(second_losses)
    assert all(torch.equal(ours, theirs) for ours, theirs in zip(first, second, strict=True))
    (ViewCheckpoint if task == "views" else XrayCheckpoint).read(tmp_path / "out").best_network(tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["checkpoint.json", "weights.safetensors"]
