"""The parts that every table is made of. All text passes through `line`, so none is markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kubeplace.optimizer.reporting.wording import printable

Blocks = Iterator[RenderableType]

MAX_ROWS = 40


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def section(
    title: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    style: str = "bold",
    limit: int = MAX_ROWS,
) -> Blocks:
    """Yield a titled table, or nothing without rows. A column named ">X" is X, right-aligned."""
    rows = list(rows)
    if not rows:
        return
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(columns))
    for index, name in enumerate(columns):
        # The last column is prose and gives way first; a name that must break is never cut short.
        table.add_column(
            line(name.removeprefix(">").upper()),
            justify="right" if name.startswith(">") else "left",
            overflow="fold",
            ratio=1 if index == len(columns) - 1 else None,
        )
    for row in rows[:limit]:
        table.add_row(*map(line, row))
    yield Text()
    yield line(title, style)
    yield Padding.indent(table, 2)
    if len(rows) > limit:
        yield line(f"  and {len(rows) - limit:,} more rows: -o yaml lists everything", "dim")
