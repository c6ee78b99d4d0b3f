"""Results go to stdout, and everything else to stderr."""

import os
import sys
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import TextIO, TypeVar

import typer
from pydantic import BaseModel
from rich.console import Console, Group, RenderableType

from kubeplace.models.errors import InputError
from kubeplace.optimizer.cli.options import Format
from kubeplace.optimizer.inputs.files.formats import to_json, to_yaml
from kubeplace.optimizer.report.terminal import line

R = TypeVar("R", bound=BaseModel)

_UNWRAPPED_COLUMNS = 100_000


class Exit(IntEnum):
    NO = 1
    BAD_INPUT = 2
    CRASH = 70  # EX_SOFTWARE


def print_result(
    result: R, output: Format, table: Callable[[R], Iterable[RenderableType]], *, ok: bool = True
) -> None:
    """Print the result's notices, then the result. Unless `ok`, exit with "the answer is no"."""
    print_notices(getattr(result, "notices", ()))
    if output == "table":
        write_stdout(_render(table(result), sys.stdout))
    else:
        write_stdout(to_json(result) if output == "json" else to_yaml(result))
    if not ok:
        raise typer.Exit(Exit.NO)


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        _print_message("notice: ", "yellow", notice)


def print_error(message: str) -> None:
    _print_message("error: ", "bold red", message)


def write_stdout(text: str) -> None:
    try:
        _write(text, sys.stdout)
    except OSError as error:
        raise InputError(f"cannot write to stdout: {error.strerror}.") from None


def _print_message(label: str, style: str, message: str) -> None:
    first, *rest = map(line, message.split("\n"))
    first = line("").append(label, style).append(first)
    _write(_render([first, *rest], sys.stderr, wrap=False), sys.stderr)


def _render(blocks: Iterable[RenderableType], stream: TextIO, *, wrap: bool = True) -> str:
    # In a pipe each row stays on one line, for grep.
    console = Console(file=stream, width=None if wrap and stream.isatty() else _UNWRAPPED_COLUMNS)
    with console.capture() as captured:
        console.print(Group(*blocks), crop=False)
    return "".join(f"{row.rstrip()}\n" for row in captured.get().splitlines())


def _write(text: str, stream: TextIO) -> None:
    try:
        typer.echo(text.encode(), file=stream, nl=False)
    except OSError as error:
        # Python would try the unwritten rest again on exit, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        # A reader that has seen enough, such as head, does not change the exit status.
        if not isinstance(error, BrokenPipeError):
            raise
