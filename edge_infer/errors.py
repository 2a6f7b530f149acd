"""The errors that edge-infer raises on purpose. Each message is one line that a user can act on."""

from os import PathLike


class EdgeInferError(Exception):
    """Base of every error that names its own cause."""


class InputError(EdgeInferError):
    """An input file is unreadable, or ends before it should."""

    def __init__(self, source: str | PathLike[str], cause: str) -> None:
        self.source = str(source)
        self.cause = " ".join(cause.split())
        super().__init__(self.source, self.cause)

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class OtherModalityError(InputError):
    """A sound file that holds something else than the job needs: another modality, a report or an index."""


class UsageError(EdgeInferError, ValueError):
    """An argument, label table or output path cannot be used as given."""


class ModelError(EdgeInferError):
    """A model folder or checkpoint cannot be read, made or trusted."""


class BackendError(EdgeInferError):
    """A backend cannot run this model here."""


class EngineMissingError(BackendError):
    """There is no sound TensorRT engine for this model on this machine. `edge-infer build` makes one."""


def refuse_options(subject: str, **options: object) -> None:
    """Raises UsageError if one of these options was given. Ignoring it would mislead the user."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {subject}; leave it out")
