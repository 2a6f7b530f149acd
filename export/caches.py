"""Compiles and tunes our own kernels for a model on this machine, ahead of first use. Needs no torch."""

from collections.abc import Iterable
from os import PathLike

from edge_infer.backends import load_backend
from edge_infer.errors import BackendError
from edge_infer.model_folder import ModelFolder


def fill_caches(model: str | PathLike[str] | None = None, batches: Iterable[int] = (1,)) -> dict[str, str | None]:
    """By backend, None if it is ready, or else why it cannot run this model here."""
    network, causes = ModelFolder.open(model).network(), dict[str, str | None]()
    for name in ("cuda", "native"):
        try:
            backend = load_backend(network, name)
            for batch in batches:
                backend.tune(batch)
                network.check_probes(backend.infer, batch)
            causes[name] = None
        except BackendError as error:
            causes[name] = str(error).removeprefix(f"backend {name}: ")
    return causes
