"""Finds out what can run here, by loading a model on every backend."""

from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any

from edge_infer.backends import BACKENDS, load_backend
from edge_infer.errors import BackendError
from edge_infer.model_folder import ModelFolder
from edge_infer.system.machine import describe_machine

_CLASH = (
    "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files; "
    "run: pip uninstall -y onnxruntime onnxruntime-gpu, and then install one of them"
)


@dataclass(frozen=True)
class Diagnosis:
    machine: dict[str, Any]
    backends: dict[str, str | None]  # fastest first: why it is unusable and the fix, or None if it works
    problems: list[str]  # with the installation
    auto: str | None  # the backend that `auto` chooses


def diagnose(model: str | PathLike[str] | None = None) -> Diagnosis:
    """A backend works if it loads the model, or the starter model, and reproduces its probes."""
    machine, network = describe_machine(), ModelFolder.open(model).network()
    backends: dict[str, str | None] = dict.fromkeys(BACKENDS)
    auto = None
    for name in BACKENDS:
        try:
            backend = load_backend(network, name)
            with suppress(BackendError):
                backend.check_is_faster()
                auto = auto or name
        except BackendError as error:
            backends[name] = str(error).removeprefix(f"backend {name}: ")
    clash = {"onnxruntime", "onnxruntime-gpu"} <= machine["versions"].keys()
    return Diagnosis(machine, backends, [_CLASH] if clash else [], auto)
