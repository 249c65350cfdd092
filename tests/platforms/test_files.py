"""Replacing a file that something else has open, which Windows refuses."""

import time

import pytest

from contextengine.core.files import rewrite, write_private
from tests.support.platforms import WINDOWS


@pytest.mark.parametrize("write", [rewrite, write_private])
def test_a_file_is_replaced_once_its_reader_has_finished(tmp_path, monkeypatch, write):
    file = tmp_path / "config.json"
    file.write_bytes(b"old")
    with file.open("rb") as reader:
        monkeypatch.setattr(time, "sleep", lambda _: reader.close())
        write(file, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


@pytest.mark.skipif(not WINDOWS, reason="only Windows refuses")
def test_a_file_that_stays_open_is_left_whole_with_no_draft_beside_it(tmp_path):
    file = tmp_path / "config.json"
    file.write_bytes(b"old")
    file.chmod(0o400)
    with file.open("rb"), pytest.raises(PermissionError):
        rewrite(file, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
