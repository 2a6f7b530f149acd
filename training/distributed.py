"""The processes that `torchrun` starts, as one trainer. Without it, this process is the only one.

Each takes its own share of an epoch's steps, and gradients are averaged. Only rank 0 writes and validates.
"""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed, nn

Shared = TypeVar("Shared")
_PATIENCE = timedelta(hours=3)  # the others wait while rank 0 validates


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if world_size() > 1:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cuda")


def on_rank_zero(work: Callable[[], Shared]) -> Shared:
    """Once every process is here, rank 0 does `work`, and all get its result."""
    if world_size() == 1:
        return work()
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device().type == "cuda" else "gloo", timeout=_PATIENCE)
    distributed.barrier()
    results = [None if rank() else work()]
    distributed.broadcast_object_list(results)
    return results[0]  # type: ignore[return-value]


def broadcast_weights(network: nn.Module) -> None:
    if world_size() > 1:
        for tensor in network.state_dict().values():
            packed = tensor.contiguous()
            distributed.broadcast(packed, 0)
            tensor.copy_(packed)


def average_gradients(network: nn.Module) -> None:
    """In one message. DistributedDataParallel would need every step to go through the network's `forward`."""
    if world_size() > 1:
        gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
        joined = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(joined)
        means = (joined / world_size()).split([gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))


def destroy_process_group() -> None:
    if world_size() > 1 and distributed.is_initialized():
        distributed.destroy_process_group()
