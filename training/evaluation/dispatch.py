"""Evaluates a model or a checkpoint, in the way that suits it."""

import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from edge_infer import starter
from edge_infer.errors import UsageError, refuse_options
from edge_infer.model_folder import CHECKPOINT, ModelFolder
from edge_infer.outputs.figures import describe_episodes, describe_findings
from edge_infer.progress import SILENT, Progress
from edge_infer.system import atomic
from edge_infer.training.evaluation.views import ViewEvaluation, evaluate_views
from edge_infer.training.fewshot.evaluate_model import evaluate_model
from edge_infer.training.recipe import PREVALENCE, TEST_EPISODES, FewShotRecipe

_NOT_GIVEN: tuple[object, ...] = (None, "auto", [])


@dataclass(frozen=True)
class XrayEvaluation:
    figures: dict[str, Any]  # in JSON's types
    lines: list[str]

    def describe(self) -> list[str]:
        return self.lines


def evaluate(
    model: str | PathLike[str] | None = None,
    data: str | PathLike[str] | None = None,
    *,
    output: str | PathLike[str] | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> ViewEvaluation | XrayEvaluation:
    """Measure a model, a checkpoint or the echo starter on labelled data, and write the figures to `output` as JSON.

    `options` are those of `edge-infer evaluate`, and `others` lists more chest checkpoints to score beside the first.
    """
    folder = starter.VIEWS if model is None else Path(model)
    if (folder / CHECKPOINT).is_file():
        from edge_infer.training.checkpoint import read_command  # torch

        evaluator = _OF_CHECKPOINTS[read_command(folder)]
    else:
        evaluator = _OF_MODELS[ModelFolder.open(folder).manifest.task]
        if data is None:
            raise UsageError("there is nothing to evaluate; give a checkpoint, or a model and --data")
    given = {name: value for name, value in options.items() if value is not False and value not in _NOT_GIVEN}
    known = inspect.signature(evaluator).parameters
    if "others" in given and "others" not in known:
        raise UsageError(f"{folder}: is no few-shot checkpoint; give that one folder, and --data for a model")
    refuse_options(str(folder), **{name: value for name, value in given.items() if name not in known})
    with _claim(output, ".json"):
        found = evaluator(folder, data, progress, **given)
        if output:
            atomic.write_file(Path(output), json.dumps(found.figures, indent=1).encode())
    return found


def _claim(path: str | PathLike[str] | None, suffix: str) -> AbstractContextManager[None]:
    if not path:
        return nullcontext()
    atomic.check_file(Path(path), suffix)
    return atomic.claim(Path(path))


def _views(
    folder: Path, data: Any, progress: Progress, backend: str = "auto", report: str | PathLike[str] | None = None
) -> ViewEvaluation:
    with _claim(report, ".html"):
        found = evaluate_views(folder, data, backend=backend, progress=progress)
        if report:
            atomic.write_file(Path(report), found.page().encode())
    return found


def _findings(
    folder: Path, data: Any, progress: Progress, backend: str = "auto", prevalence: float = PREVALENCE
) -> XrayEvaluation:
    figures = evaluate_model(folder, data, prevalence=prevalence, backend=backend, progress=progress)
    return XrayEvaluation(figures, describe_findings(figures))


def _episodes(
    folder: Path,
    data: Any,
    progress: Progress,
    others: Sequence[str | PathLike[str]] = (),
    baselines: bool = False,
    ablations: bool = False,
    other_backbone: str | None = None,
    ways: int = FewShotRecipe.ways,
    shots: int = FewShotRecipe.shots,
    queries: int = FewShotRecipe.queries,
    episodes: int = TEST_EPISODES,
) -> XrayEvaluation:
    from edge_infer.training.fewshot import evaluate as episodic  # torch

    counts = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes}
    episodic.check_episodes(**counts)
    variants = dict(episodic.BASELINES) if baselines else {"untrained": episodic.BASELINES["untrained"]}
    if ablations:
        variants |= episodic.ABLATIONS
    if other_backbone:
        variants[other_backbone] = {"backbone": other_backbone, "start_from": None}
    checkpoints = {str(path): Path(path) for path in (folder, *others)}
    checkpoints |= episodic.train_comparisons(folder, variants, data=data, progress=progress)
    figures = episodic.evaluate_episodes(checkpoints, data=data, progress=progress, **counts)
    return XrayEvaluation(figures, describe_episodes(figures))


# An evaluator's parameters are the options that apply to it.
_Evaluators: TypeAlias = dict[str, Callable[..., ViewEvaluation | XrayEvaluation]]
_OF_MODELS: _Evaluators = {"views": _views, "xray": _findings}
_OF_CHECKPOINTS: _Evaluators = {"views": _views, "fewshot": _episodes}
