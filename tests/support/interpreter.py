"""Runs launches in Triton's interpreter. That takes a process of its own, since Triton chooses at import."""

import importlib
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

_arrays = []  # those of the current launch


class Interpreter:
    def __init__(self):
        self._worker = ProcessPoolExecutor(1, get_context("spawn"), _start)

    def run(self, kernel, programs, arguments, constants):
        """Takes flat arrays and numbers, and writes into the arrays."""
        names = kernel.fn.__module__, kernel.__name__
        results = self._worker.submit(_run, *names, programs, arguments, constants).result()
        for argument, result in zip(arguments, results, strict=True):
            if isinstance(argument, np.ndarray):
                argument[:] = result

    def close(self):
        self._worker.shutdown()


def _start():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import InterpreterBuilder

    def bounded(access, mask_at):
        def checked(builder, pointers, *others):
            addresses = pointers.data[np.broadcast_to(others[mask_at].data, pointers.data.shape)]
            if addresses.size:
                low, high = int(addresses.min()), int(addresses.max())
                inside = (a.ctypes.data <= low and high < a.ctypes.data + a.nbytes for a in _arrays)
                assert any(inside), "a kernel reaches outside its arrays"
            return access(builder, pointers, *others)

        return checked

    InterpreterBuilder.create_masked_load = bounded(InterpreterBuilder.create_masked_load, 0)
    InterpreterBuilder.create_masked_store = bounded(InterpreterBuilder.create_masked_store, 1)


def _run(module, name, programs, arguments, constants):
    import torch

    _arrays[:] = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    tensors = [torch.from_numpy(value) if isinstance(value, np.ndarray) else value for value in arguments]
    with np.errstate(all="ignore"):
        getattr(importlib.import_module(module), name)[(programs,)](*tensors, **constants)
    return arguments
