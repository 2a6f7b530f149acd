"""Synthetic chest films, in classes that a small network can tell apart."""

import numpy as np
from PIL import Image

from edge_infer.synthetic import draw_film

FINDINGS = {
    "clear": {},
    "large heart": {"heart": 0.27},
    "fluid": {"fluid": 0.35},
    "both": {"heart": 0.27, "fluid": 0.35},
}


def film(finding="clear", seed=0, side=96):
    return draw_film(np.random.default_rng([seed, list(FINDINGS).index(finding)]), side, **FINDINGS[finding])


def write_films(folder, finding, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{finding}-{seed}.png" for seed in seeds]
    for path, seed in zip(paths, seeds, strict=True):
        Image.fromarray(film(finding, seed)).save(path)
    return paths
