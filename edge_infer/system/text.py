"""Text for a terminal."""

import io
from collections.abc import Sequence


def printable(text: str) -> str:
    """Text as one line in which a file's name cannot move the cursor or recolour the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def text_table(rows: Sequence[Sequence[str]], numbers: bool = False) -> list[str]:
    """Indented lines, with the cells in columns. With `numbers`, all but the first are aligned to the right."""
    from rich.console import Console  # slow to import, and `run` prints no table
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(printable, row))
    for column in table.columns[1:]:
        column.justify = "right" if numbers else "left"
    text = io.StringIO()
    Console(file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False).print(table)
    return [f"  {line}".rstrip() for line in text.getvalue().splitlines()]
