"""Reads a price list of machine types from CSV."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from itertools import islice
from typing import Any, NamedTuple

from kubeplace.models.catalog import Catalog, InstanceType
from kubeplace.models.errors import InputError
from kubeplace.models.node import Taint
from kubeplace.models.wording import closest, suggestion
from kubeplace.optimizer.inputs.catalog_cells import (
    BadCell,
    Numbers,
    bare_price,
    currencies,
    decimal_marks,
)
from kubeplace.optimizer.inputs.files.documents import FilePath, name_of, read_text
from kubeplace.optimizer.inputs.files.fields import shown
from kubeplace.optimizer.inputs.files.limits import (
    MAX_CATALOG_COLUMNS,
    MAX_CATALOG_ROWS,
    MAX_SETTINGS_BYTES,
)
from kubeplace.optimizer.inputs.kubernetes.nodes import EFFECTS

_TEXT_COLUMNS = ("name", "arch", "labels", "taints")
_PRICE_COLUMNS = ("price", "spotPrice")
_BASIC_RESOURCES = ("cpu", "memory", "pods")
# By their letters alone, in lower case.
_HEADINGS = {
    name.lower().replace("-", ""): name
    for name in (*_TEXT_COLUMNS, *_PRICE_COLUMNS, *_BASIC_RESOURCES, "attachLimit")
} | {
    "ephemeralstorage": "ephemeral-storage",
    "instancetype": "name",
    "architecture": "arch",
    "ondemandprice": "price",
    "hourlyprice": "price",
    "vcpu": "cpu",
    "vcpus": "cpu",
    "cpus": "cpu",
    "ram": "memory",
    "maxpods": "pods",
}
_WITH_UNIT = re.compile(r"(.*?) ?[(\[](.*)[)\]]")
_EXTENDED_RESOURCE = re.compile(r"([a-z0-9-]+\.)+[a-z0-9-]+/[\w.-]+", re.I)
_HUGE_PAGES = re.compile(r"hugepages-([0-9]+)([kmg])i", re.I)
_LABEL = re.compile(r"([\w./-]+)=([\w.-]*)")
_TAINT = re.compile(rf"([\w./-]+)(?:=([\w.-]*))?:({'|'.join(EFFECTS)})")
_ARCHES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}
_NOTHING = ("", "-", "n/a", "na", "#n/a", "none", "null", "nan", "unavailable")
_KUBELET_MAX_PODS = 110
_END = "# end of file"  # An open quote would silently swallow every later row, and this one.


class _Column(NamedTuple):
    position: int
    unit: str


def read_catalog(source: FilePath | Catalog) -> Catalog:
    if isinstance(source, Mapping):
        if not all(isinstance(row, InstanceType) for row in source.values()):
            raise InputError("catalog: pass the path of a CSV file.")
        return source
    text, origin = read_text(source, MAX_SETTINGS_BYTES), name_of(source)
    (line, header), *rows = _table(text, origin)
    columns = _columns(header, f"{origin}: line {line}")
    records = []
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{origin}: line {line}: has {len(row)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        if row != header:
            row += [""] * (len(header) - len(row))
            records.append((line, {name: row[one.position] for name, one in columns.items()}))
    if not records:
        raise InputError(f"{origin}: has a header, but no machine types.")
    signs = currencies(cells.get(name, "") for _, cells in records for name in _PRICE_COLUMNS)
    if len(signs) > 1:
        raise InputError(
            f"{origin}: has prices in {' and '.join(sorted(signs))}. Use one currency."
        )
    marks = {
        name: set() if name in _TEXT_COLUMNS else decimal_marks(cells[name] for _, cells in records)
        for name in columns
    }
    numbers = {name: Numbers(marks[name] or set().union(*marks.values())) for name in columns}
    catalog: dict[str, InstanceType] = {}
    first_lines: dict[str, int] = {}
    for line, cells in records:
        found = _instance_type(cells, columns, numbers, f"{origin}: line {line}")
        first = catalog.setdefault(found.name, found)
        first_lines.setdefault(found.name, line)
        if first is not found and astuple(first) != astuple(found):
            raise InputError(
                f"{origin}: lines {first_lines[found.name]} and {line} describe "
                f"{shown(found.name)} differently. Leave one out."
            )
    return catalog


def _rows(text: str, delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(f"{text}\n{_END}", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if not any(row) or row == [_END]:
                continue
            if row[-1].endswith(_END):
                raise InputError(f"{origin}: a quotation mark is never closed.")
            if reader.line_num > MAX_CATALOG_ROWS or any(row[MAX_CATALOG_COLUMNS:]):
                limit = f"{MAX_CATALOG_ROWS:,} lines or {MAX_CATALOG_COLUMNS} columns"
                raise InputError(f"{origin}: is larger than the limit of {limit}.")
            # Splitting also turns the no-break spaces of spreadsheets into plain ones.
            cells = [" ".join(cell.split()) for cell in row[:MAX_CATALOG_COLUMNS]]
            if any(cells) and not cells[0].startswith("#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{origin}: line {reader.line_num}: not valid CSV: {error}.") from None


def _table(text: str, origin: str) -> list[tuple[int, list[str]]]:
    """Return the header and the rows below it. The separator is the one that yields a header."""
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, origin)
        for line, row in islice(rows, 50):
            if {"name", "price"} <= {_heading(cell)[0] for cell in row}:
                return [(line, row), *rows]
    raise InputError(
        f"{origin}: has no header with the columns name and price. "
        "A catalog is CSV, and begins like this: name,cpu,memory,pods,price"
    )


def _heading(cell: str) -> tuple[str | None, str]:
    """Return the column's name, None for one that we do not read, and its unit."""
    cell = cell[:300]
    match = _WITH_UNIT.fullmatch(cell)
    title, unit = match.groups() if match else (cell, "")
    if _EXTENDED_RESOURCE.fullmatch(title):
        return title.lower() if title.isupper() or title.istitle() else title, unit
    if pages := _HUGE_PAGES.fullmatch(title):
        return f"hugepages-{pages[1]}{pages[2].upper()}i", unit
    return _HEADINGS.get(_letters(title)), unit


def _letters(title: str) -> str:
    return re.sub(r"[\W_]", "", bare_price(title).lower())


def _columns(header: list[str], where: str) -> dict[str, _Column]:
    columns: dict[str, _Column] = {}
    for position, cell in enumerate(header):
        name, unit = _heading(cell)
        if name is None:
            continue
        if name in columns:
            raise InputError(f"{where}: two columns give {name}. Leave one out.")
        if name in _PRICE_COLUMNS and re.search(
            "mo|year|yr|annual|day|week|sec|min|cent", unit, re.I
        ):
            raise InputError(f"{where}: column {shown(cell)}: prices must be for an hour.")
        columns[name] = _Column(position, unit)
    # Other columns are the user's own, unless they seem meant for us.
    missing = {letters: name for letters, name in _HEADINGS.items() if name not in columns}
    if not any("/" in name for name in columns):
        missing["gpu"] = "nvidia.com/gpu"
    for cell in header:
        letters = _letters(cell[:100])
        if _heading(cell)[0] is None and (close := closest(letters, missing)):
            advice = suggestion(missing[close], [missing[close]])
            raise InputError(f"{where}: column {shown(cell)} is not known. {advice}")
    return columns


def _entries(cell: str, pattern: re.Pattern[str], example: str) -> list[tuple[str, ...]]:
    matches = [pattern.fullmatch(entry) for entry in re.split("[,; ]+", cell) if entry]
    if not all(matches):
        raise BadCell(f'is not a list such as "{example}".')
    return [match.groups("") for match in matches if match]


def _value(column: str, cell: str, unit: str, numbers: Numbers) -> object:
    if "\ufffd" in cell or not cell.isprintable():
        raise BadCell("has a character that cannot be read. Save the file as CSV UTF-8.")
    if cell.lower() in _NOTHING:
        if column in ("name", "price", *_BASIC_RESOURCES):
            raise BadCell("gives no value. Fill it in, or leave the row out.")
        return None
    match column:
        case "name":
            return cell
        case "arch":
            return _ARCHES.get(cell.lower(), cell.lower())
        case "labels":
            return {pair[0]: pair[1] for pair in _entries(cell, _LABEL, "pool=gpu disk=ssd")}
        case "taints":
            return tuple(Taint(*entry) for entry in _entries(cell, _TAINT, "pool=gpu:NoSchedule"))
        case "price" | "spotPrice":
            return numbers.price(cell)
    return numbers.amount(column, cell, unit)


def _instance_type(
    cells: dict[str, str], columns: dict[str, _Column], numbers: dict[str, Numbers], where: str
) -> InstanceType:
    values: dict[str, Any] = {}
    for column, cell in cells.items():
        try:
            value = _value(column, cell, columns[column].unit, numbers[column])
        except BadCell as problem:
            row = f"{where} ({shown(cells['name'])})"
            raise InputError(f"{row}: {column}: {shown(cell)} {problem}") from None
        if value is not None:
            values[column] = value
    return InstanceType(
        name=values.pop("name"),
        price=values.pop("price"),
        spot_price=values.pop("spotPrice", None),
        arch=values.pop("arch", "amd64"),
        labels=values.pop("labels", {}),
        taints=values.pop("taints", ()),
        attach_limit=values.pop("attachLimit", None),
        allocatable={"pods": _KUBELET_MAX_PODS} | values,
    )
