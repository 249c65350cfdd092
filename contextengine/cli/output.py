"""Printing for the commands. Names, descriptions and queries are untrusted, and never act as markup or escape codes."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

from contextengine.core.payloads import indented, well_formed

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPED_WIDTH = 200


def inert(text: object) -> str:
    return _CONTROL.sub("\ufffd", well_formed(str(text).replace("\r\n", "\n")))


def print_text(text: str = "") -> None:
    typer.echo(inert(text))


def print_quoted(text: str) -> None:
    """Marks each line of another program's text, so that none can pose as ours."""
    for line in text.splitlines():
        print_text(f"  | {line}")


def print_json(value: object) -> None:
    typer.echo(indented(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(heading, overflow="fold") for heading in headings),
        box=None,
        pad_edge=False,
        show_header=bool(headings),
    )
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """On stderr, and only on a terminal. Yields the function that takes how many are done, and of how many."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task(label, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
