"""Tables for people. Every cell is text: no markup or escape code in it has any effect."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from slurm_gcp.model.text import one_line


def console() -> Console:
    """Return a console on stdout. It is plain in a pipe, and honours NO_COLOR."""
    return Console(markup=False, highlight=False, emoji=False)


def table(*headers: str) -> Table:
    """Start a table. A header that starts with `>` makes its column flush right."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        justify = header.startswith(">")
        made.add_column(
            Text(header.removeprefix(">")), justify="right" if justify else "left", overflow="fold"
        )
    return made


def add_row(made: Table, *cells: object) -> None:
    made.add_row(*(cell if isinstance(cell, Text) else Text(one_line(str(cell))) for cell in cells))


def bar(value: float, whole: float, width: int = 20, *, track: bool = False) -> Text:
    """Draw a part of a whole. With `track`, the rest of the whole shows too."""
    filled = round(width * min(1, max(0, value / whole))) if whole > 0 else 0
    full, rest = "#." if console().options.ascii_only else "\N{FULL BLOCK}\N{MIDDLE DOT}"
    return Text.assemble((full * filled, "cyan"), (rest * (width - filled) * track, "dim"))
