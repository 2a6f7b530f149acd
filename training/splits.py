"""Gives each patient one role.

train        fits the weights and the class statistics
val          chooses the epoch
calibration  sets the threshold
test         takes no part
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from edge_infer.data.samples import Sample
from edge_infer.data.splits import stated_splits, trained_splits
from edge_infer.errors import UsageError

_SHARES = {"calibration": 0.15, "val": 0.10}
_PATIENTS_FOR_5_PERCENT = 19


def assign_splits(
    samples: list[Sample],
    seed: int,
    held_out: tuple[str, ...] = ("calibration", "val"),
    settled: Mapping[str, str] | None = None,
    shares: Mapping[str, float] = _SHARES,
) -> list[Sample]:
    """Keep the splits that the table gives, and take each `held_out` split that it lacks from train.

    `settled` maps file digests to the splits of an earlier training. Their patients stay where they were.
    """
    roles = trained_splits(((sample.patient, sample.digest) for sample in samples), settled or {})
    fixed = set(roles)
    roles |= stated_roles(sample for sample in samples if sample.patient not in fixed)
    labels: dict[int, set[str]] = defaultdict(set)
    for sample in samples:
        labels[sample.patient].add(sample.label)
        roles.setdefault(sample.patient, "train")
    # Ordered by content, so that the order of a table's rows does not change the splits.
    patients = list(dict.fromkeys(sample.patient for sample in sorted(samples, key=lambda s: s.digest)))
    free = [patient for patient in np.random.default_rng(seed).permutation(patients) if patient not in fixed]
    for split in held_out:
        if split not in roles.values():
            _hold_out(split, shares[split], roles, labels, free)
        if split not in roles.values():
            raise UsageError(
                f"{len(roles)} patients are too few to hold some out for {split}; each class needs at least 3. "
                "If anonymised files share one PatientID, give a table with a patient column"
            )
    return [replace(sample, split=roles[sample.patient]) for sample in samples]


def stated_roles(samples: Iterable[Sample]) -> dict[int, str]:
    return stated_splits((sample.patient, sample.path, sample.split) for sample in samples)


def _hold_out(split: str, share: float, roles: dict[int, str], labels: dict[int, set[str]], free: list[int]) -> None:
    """Move a share of each class's patients from train to `split`, rarest class first, never the last one."""
    training = [patient for patient, role in roles.items() if role == "train"]
    left = Counter(label for patient in training for label in labels[patient])
    if split == "calibration" and len(training) >= 4 * _PATIENTS_FOR_5_PERCENT:
        share = max(share, (_PATIENTS_FOR_5_PERCENT + 1) / len(training))
    wanted = Counter({label: max(1, round(share * count)) for label, count in left.items()})
    for label in sorted(left, key=lambda label: (left[label], label)):
        for patient in free:
            if wanted[label] <= 0:
                break
            theirs = labels[patient]
            if roles[patient] == "train" and label in theirs and all(left[other] > 1 for other in theirs):
                roles[patient] = split
                left.subtract(theirs)
                wanted.subtract(theirs)
