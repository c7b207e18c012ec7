"""File discovery, error messages that name the file, and atomic output."""

import os
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

import webencodings

from ellipsefit.errors import EllipseFitError

type PathLike = str | os.PathLike[str]

ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # The surrogate that stands for a byte that is not UTF-8.


def walk_files(directory: Path, on_error: Callable[[str], object]) -> list[Path]:
    """List the files under `directory`, sorted, without hidden ones.

    `on_error` is called with a message for each unreadable directory. Symbolic links are followed, except cyclic ones.
    """

    def report_error(error: OSError) -> None:
        on_error(f"{error.filename}: the directory cannot be read: {(error.strerror or '').lower()}")

    paths = []
    for parent, subdirectories, names in os.walk(directory, onerror=report_error, followlinks=True):
        resolved = Path(parent).resolve()
        subdirectories[:] = [
            name
            for name in subdirectories
            if name[0] != "." and not resolved.is_relative_to((resolved / name).resolve())
        ]
        paths += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(paths)


def get_natural_sort_key(name: PathLike) -> list[int | str]:
    """Return a key that compares digit sequences as numbers, so that frame9 sorts before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", os.fspath(name)))]


def find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files under `directory` that have one of the lowercase `suffixes`; none if it does not exist."""

    def raise_error(message: str) -> None:
        raise EllipseFitError(message)

    paths = walk_files(directory, raise_error) if directory.is_dir() else []
    return [path for path in paths if path.suffix.lower() in suffixes]


def escape_file_name(name: str) -> str:
    r"""Make a file name valid Unicode: a byte such as 0xE9 that is not UTF-8 becomes the text ``\udce9``."""
    return name.encode(errors="backslashreplace").decode()


def unescape_file_name(name: str) -> str:
    """Invert `escape_file_name`."""
    return ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), name)


@contextmanager
def wrap_read_errors(path: PathLike, description: str, allow_empty: bool = False) -> Generator[None]:
    """Convert any exception in the block to an `EllipseFitError` that names `path`.

    `description` is the expected content, such as ``"an image"``. An empty file is an error unless `allow_empty`.
    """
    try:
        if not allow_empty and os.path.isfile(path) and not os.path.getsize(path):
            raise EllipseFitError("the file is empty")
        yield
    except EllipseFitError as error:
        raise (error if str(error).startswith(str(path)) else EllipseFitError(f"{path}: {error}")) from None
    except UnicodeDecodeError:
        raise EllipseFitError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except Exception as error:  # Decoders raise nearly any type on corrupt input.
        if isinstance(error, OSError) and error.strerror:
            raise EllipseFitError(f"{path}: {error.strerror.lower()}") from None
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise EllipseFitError(f"{path}: cannot be read as {description}: {cause}") from error


@contextmanager
def wrap_write_errors(path: PathLike, error_type: type[EllipseFitError] = EllipseFitError) -> Generator[None]:
    """Convert an `OSError` in the block to an `error_type` that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise error_type(f"{path}: cannot be written: {(error.strerror or str(error)).lower()}") from None


def _get_temporary_prefix(target: Path) -> str:
    """Return the name prefix of `target`'s temporary outputs. A hash keeps it within the limit on name length."""
    return f".ellipsefit-{zlib.crc32(os.fsencode(target.name)):08x}"


def _remove_path(path: Path) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        path.unlink()


class TemporaryOutput:
    """A hidden file or directory at `path`, which replaces `target` atomically on `commit`."""

    def __init__(self, target: PathLike) -> None:
        self._target = Path(target).resolve()
        name = f"{_get_temporary_prefix(self._target)}-{os.urandom(6).hex()}{self._target.suffix}"
        self.path = self._target.with_name(name)
        with wrap_write_errors(target):
            self._target.parent.mkdir(parents=True, exist_ok=True)

    def commit(self) -> None:
        """Rename `path` to the target."""
        if self.path.is_dir() and self._target.is_dir():
            self._target.rmdir()  # Windows cannot rename onto a directory, even an empty one.
        self.path.replace(self._target)

    def discard(self) -> None:
        """Remove `path` if it exists."""
        _remove_path(self.path)


def remove_temporary_outputs(targets: Iterable[Path]) -> None:
    """Remove the temporary outputs that a killed process left for `targets`. No other process may be writing them."""
    prefixes: dict[Path, set[str]] = defaultdict(set)
    for target in map(Path.resolve, targets):
        prefixes[target.parent].add(_get_temporary_prefix(target))
    for directory, directory_prefixes in prefixes.items():
        for path in directory.glob(".ellipsefit-*"):
            if "-".join(path.name.split("-")[:2]) in directory_prefixes:
                with suppress(OSError):
                    _remove_path(path)


@contextmanager
def write_atomically(path: PathLike) -> Generator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is removed otherwise."""
    output = TemporaryOutput(path)
    try:
        with wrap_write_errors(path):
            yield output.path
            output.commit()
    finally:
        output.discard()


def check_regular_file(path: PathLike) -> None:
    """Raise an error if `path` exists and is not a regular file."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise EllipseFitError(f"{path}: cannot be written: it is not a regular file")


def check_new_directory(path: PathLike) -> None:
    """Raise an error if `path` exists and is not an empty directory."""
    if Path(path).exists() and (not Path(path).is_dir() or any(Path(path).iterdir())):
        raise EllipseFitError(f"{path}: it exists and is not an empty directory; choose another path")


def create_text_file(path: Path) -> TextIO:
    """Open a UTF-8 file for writing, without newline translation. File names are escaped as by `escape_file_name`."""
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def write_text_atomically(path: PathLike) -> Generator[TextIO]:
    """Yield a UTF-8 text file that replaces `path` if the block succeeds."""
    check_regular_file(path)
    with write_atomically(path) as temporary_path, create_text_file(temporary_path) as file:
        yield file


@contextmanager
def create_directory_atomically(path: PathLike) -> Generator[Path]:
    """Yield a temporary directory that becomes `path` if the block succeeds. `path` must be absent or empty."""
    check_new_directory(path)
    with write_atomically(path) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path


def try_lock(file: BinaryIO) -> bool:
    """Lock `file` until it is closed. Return False if another process holds the lock."""
    import portalocker

    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException:  # Some network file systems do not support locks.
        pass
    return True


def read_text(path: Path) -> str:
    """Decode a file as UTF-8, or as its byte-order mark specifies."""
    return str(webencodings.decode(path.read_bytes(), "utf-8", "strict")[0])


def write_text(path: PathLike, text: str) -> None:
    """Replace `path` atomically with UTF-8 `text`."""
    with write_text_atomically(path) as file:
        file.write(text)


def prepare_label_path(directory: Path, name: str) -> Path:
    """Return an unused path for the label file `name`, confined to `directory`, and create its parents."""
    parts = [part for part in re.split(r"[/\\]", name) if part.strip(".") and not part.endswith(":")]
    path = directory.joinpath(*parts)
    if path.exists():
        raise EllipseFitError(f"two images map to the label file {name}; rename one of them")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
