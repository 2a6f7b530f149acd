"""The views that a caller wants, out of those that a model knows."""

from collections.abc import Iterable, Sequence

from edge_infer.errors import UsageError


def wanted_views(known: Sequence[str], only: Iterable[str] | None) -> tuple[str, ...]:
    """Those of `known` that `only` names, in any case, or all of them. One string holds names with commas between."""
    if only is None:
        return tuple(known)
    names = [str(name).strip() for name in (only.split(",") if isinstance(only, str) else only)]
    spellings = {view.casefold(): view for view in known}
    choice = f"choose from {', '.join(known)}"
    if strange := [name for name in names if name and name.casefold() not in spellings]:
        raise UsageError(f"only names the view {strange[0]!r}, which this model does not know; {choice}")
    if not (wanted := {spellings[name.casefold()] for name in names if name}):
        raise UsageError(f"only names no view, so every frame would be rejected; {choice}")
    return tuple(view for view in known if view in wanted)
