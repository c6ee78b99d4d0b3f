import errno
import os
import stat

import pytest

from kubeplace.models.errors import InputError
from kubeplace.optimizer.inputs.files.writing import check_writable, write_whole


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "page.html"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match=r"page\.html: cannot write it: No space left"):
        write_whole(path, "new")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_file_is_as_readable_as_any_other(tmp_path):
    (tmp_path / "usual").touch()
    write_whole(tmp_path / "ours", "é")
    assert (tmp_path / "ours").read_bytes() == "é".encode()
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_link_and_a_mode_outlast_the_write(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_whole(link, b"new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_whole(pipe, "text")
        assert reader.read() == "text"
    assert pipe.is_fifo()


@pytest.mark.parametrize("attempt", [check_writable, lambda path: write_whole(path, "")])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "it is a folder"),
        ("missing/page.html", "its folder does not exist"),
        ("file/page.html", "Not a directory"),
        ("x" * 300, "File name too long"),
    ],
    ids=["folder", "no folder", "below a file", "long name"],
)
def test_an_unwritable_path_is_named_with_the_cause(tmp_path, attempt, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        attempt(tmp_path / name)


def test_the_check_leaves_nothing_behind(tmp_path):
    check_writable(tmp_path / "page.html")
    assert list(tmp_path.iterdir()) == []
