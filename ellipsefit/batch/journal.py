"""The journal: finished results, appended to a file as they arrive, from which an interrupted run resumes."""

import json
import os
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ellipsefit.batch.processor import FrameResult
from ellipsefit.ellipses import COLUMNS, Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import try_lock, wrap_read_errors, wrap_write_errors
from ellipsefit.labels.collection import Record

JOURNAL_VERSION = 3
type Signature = list[int] | None


def get_journal_path(table_path: Path) -> Path:
    """Return the path of the journal of the run that writes `table_path`."""
    return table_path.with_name(table_path.name + ".resume")


def get_partial_path(table_path: Path) -> Path:
    """Return the path of the CSV in which an interrupted run leaves its finished rows."""
    return table_path.with_name(table_path.name + ".partial.csv")


def read_signature(path: Path) -> Signature:
    """Read the size and timestamps that change when `path` is rewritten or replaced; None if it is inaccessible."""
    with suppress(OSError):
        status = path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return None


def _serialize_ellipses(ellipses: Ellipses) -> dict[str, Any]:
    arrays = {name: getattr(ellipses, name).tolist() for name in ("params", *COLUMNS)}
    return arrays | {"data": {name: values.tolist() for name, values in ellipses.data.items()}}


def _deserialize_ellipses(arrays: dict[str, Any]) -> Ellipses:
    return Ellipses(**arrays) if arrays["params"] else Ellipses(arrays["params"], data=arrays["data"])


class JournalError(EllipseFitError):
    """The journal cannot be written. This ends the run, since no further result could be stored."""


class Journal:
    """A JSON Lines file: the run's settings, then an entry for each frame and one for each completed input file.

    Each entry holds the signature of its input file, and is valid only while that equals the one in `signatures`.
    """

    def __init__(self, path: Path, file: BinaryIO, signatures: Mapping[str, Signature]) -> None:
        self.path, self._file, self._signatures = path, file, signatures
        self.offsets: dict[str, int] = {}
        """The byte offset of each frame's entry, by frame key."""
        self.completed_files: dict[str, list[str]] = {}
        """The frame keys of each completed input file, by file name."""
        self.is_obsolete = False
        """Set once the result table is written; the journal is then deleted on closing."""

    def _append_entry(self, entry: Mapping[str, Any]) -> int:
        """Write and flush `entry`, and return its byte offset."""
        with wrap_write_errors(self.path, JournalError):
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(json.dumps(entry).encode() + b"\n")
            self._file.flush()
        return offset

    def _index_entry(self, entry: Mapping[str, Any], offset: int) -> None:
        if "record" in entry:
            self.offsets[entry["record"]["key"]] = offset
        else:
            self.completed_files[entry["file"]] = entry["keys"]

    def _add_entry(self, file_name: str, **fields: Any) -> None:
        entry = {"file": file_name, "signature": self._signatures[file_name], **fields}
        self._index_entry(entry, self._append_entry(entry))

    def replay_entries(self, settings: Mapping[str, Any]) -> None:
        """Index the valid entries of an earlier run, which must have had `settings`. A truncated entry is dropped."""
        header = json.loads(json.dumps({"version": JOURNAL_VERSION, **settings}))
        offset = 0
        for line in iter(self._file.readline, b""):
            if not line.endswith(b"\n"):
                break
            entry = json.loads(line)
            if offset == 0:
                _check_settings(entry, header)
            elif entry["signature"] and entry["signature"] == self._signatures.get(entry["file"]):
                self._index_entry(entry, offset)
            offset += len(line)
        self._file.truncate(offset)
        if offset == 0:
            self._append_entry(header)

    def add_result(self, file_name: str, result: FrameResult) -> None:
        """Store the result of one frame of the input `file_name`."""
        record = result.record
        self._add_entry(
            file_name,
            record=record._asdict() | {"ellipses": _serialize_ellipses(record.ellipses), "cells": dict(record.cells)},
            removed_counts=dict(result.removed_counts),
            excluded={name: _serialize_ellipses(ellipses) for name, ellipses in result.excluded.items()},
            metadata=dict(result.metadata),
        )

    def complete_file(self, file_name: str, keys: list[str]) -> None:
        """Record that the input `file_name` consists of the frames `keys`, so that a resumed run need not decode it."""
        self._add_entry(file_name, keys=keys)

    def read_result(self, key: str) -> FrameResult:
        """Read the stored result of the frame `key`."""
        self._file.seek(self.offsets[key])
        entry = json.loads(self._file.readline())
        record = Record(**entry["record"])
        return FrameResult(
            record._replace(ellipses=_deserialize_ellipses(entry["record"]["ellipses"]), size=tuple(record.size)),
            entry["removed_counts"],
            {name: _deserialize_ellipses(arrays) for name, arrays in entry["excluded"].items()},
            entry["metadata"],
        )


def _check_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    for name in [*current, *stored]:
        if stored.get(name) != current.get(name):
            difference = {"version": "another version", "inputs": "other inputs"}.get(name, f"another `{name}=`")
            raise EllipseFitError(f"the interrupted run had {difference}; to start again, pass only `overwrite=`")


def _acquire_journal(file: BinaryIO, table_path: Path, resume: bool, overwrite: bool) -> None:
    """Lock `file` until it is closed, and seek to its start. Its entries are discarded unless `resume` is set."""
    if not try_lock(file):
        raise EllipseFitError(f"{table_path}: another run is writing it; give each run its own `out=`")
    if file.seek(0, os.SEEK_END) and not resume:
        if not overwrite:
            raise EllipseFitError(
                f"{table_path}: an earlier run was interrupted; pass `resume=` to continue it, or `overwrite=`"
            )
        file.truncate(0)
    file.seek(0)


@contextmanager
def open_journal(
    table_path: Path, settings: Mapping[str, Any], signatures: Mapping[str, Signature], resume: bool, overwrite: bool
) -> Generator[Journal]:
    """Open and lock the journal of `table_path`. On exit it is deleted if it is obsolete or holds no result."""
    path = get_journal_path(table_path)
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    journal, is_ready = Journal(path, file, signatures), False
    try:
        _acquire_journal(file, table_path, resume, overwrite)
        with wrap_read_errors(path, "a journal", allow_empty=True):
            journal.replay_entries(settings)
        is_ready = True
        yield journal
    finally:
        with suppress(OSError):  # Closing flushes, and the disk may be full.
            file.close()
        if is_ready and (journal.is_obsolete or not journal.offsets):
            path.unlink(missing_ok=True)
            get_partial_path(table_path).unlink(missing_ok=True)
