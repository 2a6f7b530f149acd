"""Gives a chest model its classes, from a few films of each. Needs no torch and no training."""

from dataclasses import dataclass, replace
from itertools import combinations
from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.data.labels import read_labels
from edge_infer.errors import InputError, UsageError
from edge_infer.kernels.subspace_vote.reference import vote
from edge_infer.model_folder import MODEL_FILES, ModelFolder, XrayHead
from edge_infer.model_folder.ensemble import winners
from edge_infer.model_folder.manifest import Vote
from edge_infer.progress import SILENT, Progress
from edge_infer.system import atomic
from edge_infer.xray.features import FilmFeatures, embed_films

MOST_CLASSES = 256
# A score this many times the threshold is no borderline film.
_FAR = 1.5
_TOLD_APART = 0.7  # below this accuracy between two classes, a few films do not show that it beats chance


@dataclass(frozen=True)
class Enrolment:
    counts: dict[str, int]  # distinct films
    # Each film against prototypes without its patient. None for a class that has only one patient.
    leave_one_out: dict[str, float | None]
    warnings: list[str]


def enroll(
    support: str | PathLike[str],
    out: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    *,
    rule: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Enrolment:
    """Write the model folder `out`: the base `model`, or the starter, with a class for each folder in `support`."""
    with atomic.claim_folder(Path(out), MODEL_FILES, force):
        enrolled, found = _enroll(Path(support), model, rule, progress)
        enrolled.write(Path(out), force)
    return found


def _enroll(
    support: Path, model: str | PathLike[str] | None, rule: str | None, progress: Progress
) -> tuple[ModelFolder[XrayHead], Enrolment]:
    files = read_labels(support, progress)
    classes = sorted({file.label for file in files})
    if len(classes) == 1:
        raise UsageError(
            f"{support}: has the one class {classes[0]!r}, which would be given to every film; "
            "add a folder of images without the finding"
        )
    if len(classes) > MOST_CLASSES:
        raise UsageError(f"{support}: has {len(classes)} classes; the limit is {MOST_CLASSES}")
    base = ModelFolder.open_as(XrayHead, model)
    assert base.manifest.vote
    voting = replace(base.manifest.vote, rule=rule or base.manifest.vote.rule)
    films = embed_films(base, files, progress)
    if empty := sorted(set(classes) - {file.label for file in films.files}):
        raise UsageError(f"{support}: has no X-ray for {', '.join(empty)}")
    warnings = _check_gate(films) + _find_duplicates(films)

    targets = np.array([classes.index(file.label) for file in films.files])
    distinct = np.unique(np.c_[films.originals, targets], axis=0, return_index=True)[1]
    embeddings = base.head.ensemble.embed(films.features[distinct])
    targets = targets[distinct]
    ensemble = base.head.ensemble.enrolled(embeddings, targets)
    votes, judged = _leave_one_out(embeddings, targets, films.patients[distinct], voting)
    right = winners(votes, voting.rule) == targets
    accuracy: dict[str, float | None] = dict.fromkeys(classes)
    for at in np.unique(targets[judged]):
        accuracy[classes[at]] = float(right[judged & (targets == at)].mean())
    warnings += _find_confusable(classes, votes["soft"][judged], targets[judged])

    counts = dict(zip(classes, ensemble.counts.tolist(), strict=True))
    provenance = base.manifest.provenance | {"enrolment": {"counts": counts, "leave_one_out": accuracy}}
    enrolled = replace(base, head=replace(base.head, ensemble=ensemble))
    enrolled = enrolled.with_manifest(classes=classes, vote=voting, provenance=provenance)
    return enrolled.with_new_probes(), Enrolment(counts, accuracy, warnings)


def _check_gate(films: FilmFeatures) -> list[str]:
    ratios = films.gate_ratios
    if not ratios.max() <= _FAR:
        raise InputError(
            films.files[int(ratios.argmax())].path,
            "does not look like a frontal chest X-ray; remove it. If it is one, run `edge-infer calibrate` first",
        )
    if films.negatives.any():
        path = films.files[int(films.negatives.argmax())].path
        raise InputError(path, "looks like a negative, or is not upright; correct it, or remove it")
    return [
        f"{file.path} is an unusual film, which `run` would reject; check it"
        for file, ratio in zip(films.files, ratios, strict=True)
        if ratio > 1
    ]


def _find_duplicates(films: FilmFeatures) -> list[str]:
    warnings = []
    for file, at in zip(films.files, films.originals, strict=True):
        if (first := films.files[at]) is not file:
            effect = "it counts once" if first.label == file.label else "one of the two labels must be wrong"
            warnings.append(f"{file.path} is a duplicate of {first.path}, so {effect}")
    return warnings


def _leave_one_out(
    embeddings: Floats, targets: Integers, patients: Integers, voting: Vote
) -> tuple[dict[str, Floats], Flags]:
    """Each film's votes without its patient's films, and whether its class and another still had a prototype."""
    members = np.eye(targets.max() + 1)[targets]
    sums, counts = np.einsum("nc,nse->sce", members, embeddings), members.sum(axis=0)
    votes: dict[str, Floats] = {"soft": np.zeros(members.shape), "hard": np.zeros(members.shape)}
    judged = np.zeros(len(targets), bool)
    for patient in np.unique(patients):
        own = patients == patient
        left = counts - members[own].sum(axis=0)
        if (present := left > 0).sum() > 1:
            prototypes = (sums - np.einsum("nc,nse->sce", members[own], embeddings[own]))[:, present]
            for name, shares in vote(embeddings[own], prototypes / left[present, None], voting.squared).items():
                votes[name][np.ix_(own, present)] = shares
            judged[own] = present[targets[own]]
    return votes, judged


def _find_confusable(classes: list[str], shares: Floats, targets: Integers) -> list[str]:
    warnings = []
    for one, other in combinations(np.unique(targets).tolist(), 2):
        rates = [(shares[targets == a, a] > shares[targets == a, b]).mean() for a, b in ((one, other), (other, one))]
        if (accuracy := float(np.mean(rates))) < _TOLD_APART:
            warnings.append(
                f"it cannot tell {classes[one]} from {classes[other]}: {accuracy:.0%} right, where chance is 50%"
            )
    return warnings
