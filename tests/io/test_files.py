"""Atomic output."""

import pytest

from ellipsefit.io.files import TemporaryOutput, remove_temporary_outputs, write_text_atomically


def test_a_failed_write_keeps_the_existing_file(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_text_atomically(tmp_path / "a.csv") as file:
        file.write("new")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.csv": "old"}


def test_only_the_temporary_outputs_of_the_targets_are_removed(tmp_path):
    TemporaryOutput(tmp_path / "a.csv").path.touch()
    TemporaryOutput(tmp_path / "labels").path.mkdir()
    (unrelated := TemporaryOutput(tmp_path / "b.csv").path).touch()
    remove_temporary_outputs([tmp_path / "a.csv", tmp_path / "labels", tmp_path / "missing" / "a.csv"])
    assert list(tmp_path.iterdir()) == [unrelated]
