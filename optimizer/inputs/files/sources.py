"""Finds the documents in what was passed to `load`: files, folders, dicts and client objects."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kubeplace.models.errors import InputError
from kubeplace.models.snapshot import Snapshot
from kubeplace.optimizer.inputs.files.documents import FilePath, decode, name_of, read_documents
from kubeplace.optimizer.inputs.files.limits import MAX_CLUSTER_BYTES, MAX_DEPTH

_DATA_SUFFIXES = (".yaml", ".yml", ".json")
# Backups, prose and templates can hold objects that are not meant as input.
_NEVER_DATA = ("~", ".bak", ".orig", ".old", ".rej", ".md", ".rst", ".tpl", ".tmpl", ".j2")
_ARCHIVE_SUFFIXES = (".gz", ".tgz", ".zip", ".zst", ".xz", ".bz2", ".tar")
_OBJECT_START = re.compile(
    r"(?:\s+|#.*|---|%YAML.*)*+[\[{\s-]*+[\"']?(apiVersion|kind|items|metadata)[\"']?\s*:"
)
_CLIENT_CLASS = re.compile(r"V\d+(?:(?:alpha|beta)\d+)?(\w+)")


class Source(NamedTuple):
    origin: str
    documents: Iterable[Any]
    named: bool = True  # False for a file that was merely found in a folder


def find_sources(sources: Iterable[object], notices: list[str], depth: int = 0) -> Iterator[Source]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield from _from_path(source, notices)
        elif isinstance(source, Snapshot):
            if not source.objects:
                raise InputError("Only a snapshot that `load` made can join other sources.")
            yield Source("an earlier snapshot", source.objects, named=False)
        elif isinstance(source, Mapping):
            yield Source("input", [source if isinstance(source, dict) else dict(source)])
        elif type(source).__module__.startswith("kubernetes"):
            yield Source("input", [_from_client(source)])
        elif (
            isinstance(source, Iterable)
            and not (isinstance(source, bytes) or hasattr(source, "read"))
            and depth < MAX_DEPTH
        ):
            yield from find_sources(source, notices, depth + 1)
        else:
            raise InputError(
                f"Cannot load a {type(source).__name__}. Pass a path, a dict, an object of the "
                "kubernetes client, or a list of those."
            )


def _read(path: FilePath, *, named: bool) -> Source:
    documents = read_documents(path, max_bytes=MAX_CLUSTER_BYTES, verbatim=True)
    return Source(name_of(path), documents, named)


def _from_path(path: FilePath, notices: list[str]) -> Iterator[Source]:
    if not os.fspath(path) or re.search("[\n\0]", os.fspath(path)):
        raise InputError(f"{os.fspath(path)[:40]!r} is not the path of a file or folder.")
    if path == "-" or not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on long names
        yield _read(path, named=True)
        return
    skipped = []
    try:
        for file in _walk(Path(path), set()):
            name = file.name.lower()
            if name.endswith(_NEVER_DATA):
                continue
            is_data = name.endswith(_DATA_SUFFIXES)
            if is_data and not file.exists():
                raise InputError(f"{name_of(file)}: is a link to a file that does not exist.")
            if not file.is_file():
                continue
            with file.open("rb") as stream:
                head = decode(stream.read(1 << 16))
            if name.endswith(_ARCHIVE_SUFFIXES) or (is_data and not head.strip()):
                skipped.append(name_of(file))
            elif is_data or _OBJECT_START.match(head):
                yield _read(file, named=False)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None
    notices.extend(f"{name} is empty or an archive, and was skipped." for name in skipped[:5])
    yield Source(name_of(path), (), named=False)


def _walk(folder: Path, seen: set[Path], depth: int = 0) -> Iterator[Path]:
    """Yield all that is not hidden, following links but entering each folder once."""
    if depth > MAX_DEPTH:
        raise InputError(f"{name_of(folder)}: lies deeper than the limit of {MAX_DEPTH} folders.")
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in seen:
            yield from _walk(entry, seen, depth + 1)


@cache
def _serializer() -> Any:
    # Importing the client takes long, and whoever passes its objects has done so already.
    from kubernetes.client import ApiClient, Configuration

    return ApiClient(Configuration())


def _from_client(source: Any) -> Any:
    if type(source).__module__.startswith("kubernetes.dynamic"):
        return source.to_dict()
    match = _CLIENT_CLASS.search(type(source).__name__)
    if not match:
        raise InputError(f"Cannot load a {type(source).__name__}: it is no Kubernetes object.")
    # The client leaves `kind` unset on the items of a list.
    return {"kind": match[1]} | _serializer().sanitize_for_serialization(source)
