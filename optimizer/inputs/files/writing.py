"""Output files, written whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kubeplace.models.errors import InputError

StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> Path:
    """Raise before any long work what `write_whole` would raise after it. Return the target."""
    with _target(path) as target:
        if not _is_stream(target):
            TemporaryDirectory(dir=target.resolve().parent).cleanup()
        return target


def write_whole(path: StrPath, content: str | bytes) -> None:
    """Replace the file in one step. If that fails, what it held before is still there."""
    data = content.encode() if isinstance(content, str) else content
    with _target(path) as target:
        if _is_stream(target):
            target.write_bytes(data)
            return
        target = target.resolve()  # so that a symbolic link stays one
        # A draft in a folder, as a temporary file of its own would be readable by its owner alone.
        with TemporaryDirectory(dir=target.parent, prefix=".kubeplace-") as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def _is_stream(target: Path) -> bool:
    """A device or a pipe, such as /dev/stdout, must be written to and never replaced."""
    return target.exists() and not target.is_file()


@contextmanager
def _target(path: StrPath) -> Iterator[Path]:
    try:
        target = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for unknown users)
        if target.is_dir():
            raise InputError(f"{path}: cannot write it: it is a folder. Name a file in it.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"{path}: cannot write it: it is read-only. Name another file.")
        yield target
    except FileNotFoundError:
        raise InputError(f"{path}: cannot write it: its folder does not exist.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from None
