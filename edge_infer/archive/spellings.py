"""Tells which paths mean one file, since a rerun may spell its inputs otherwise, or start in another folder."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links may be broken)


def locate(sources: Collection[str], listed: Iterable[Path]) -> dict[str, Path]:
    """The absolute path of each source in an output, which does not say what folder its run started in.

    That is taken to be the one from which most of them are found: today's, or one above a path that is `listed` now.
    """
    from_here = {source: absolute(source) for source in sources}
    if all(map(os.path.lexists, from_here.values())):
        return from_here
    tails = {source: _without_way_up(source) for source in sources}
    first_names = {tail.parts[0] for tail in tails.values() if tail.parts}
    on_the_way = {step for path in map(absolute, listed) for step in (path, *path.parents)}
    starts = sorted({step.parent for step in on_the_way if step.name in first_names})

    def found(start: Path, paths: Iterable[Path]) -> int:
        # The first names count too, for when a folder is there and all its files are gone.
        wanted = [*paths, *map(Path, first_names)]
        return sum(os.path.lexists(start / path) for path in wanted)

    start = max(starts, key=lambda start: found(start, tails.values()), default=None)
    if not start or found(start, tails.values()) <= found(Path.cwd(), from_here.values()):
        return from_here
    return {source: start / tail for source, tail in tails.items()}


def _without_way_up(source: str) -> Path:
    parts = Path(os.path.normpath(source)).parts
    return Path(*(part for part in parts if part != ".."))
