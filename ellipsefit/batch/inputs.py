"""Input discovery: which files count as inputs, their names in the results, and their frames."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ellipsefit.detection.options import Options
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.decoding import UNREADABLE_SUFFIXES, get_decoder, read_image_size
from ellipsefit.io.files import PathLike, get_natural_sort_key, walk_files, wrap_read_errors
from ellipsefit.io.frame import Frame
from ellipsefit.io.images import ImageLike, iter_frames
from ellipsefit.labels.index import format_frame_key, is_mask
from ellipsefit.viz.overlay_files import get_overlay_path, is_overlay


class InputFile(NamedTuple):
    """An image or video file, and its name in the results."""

    name: str
    path: Path

    @property
    def directory_name(self) -> str:
        """The name of the directory to which `name` is relative."""
        return Path(os.path.abspath(self.path)).parents[self.name.count("/")].name


class InputFrame(NamedTuple):
    """One frame of the input `name`, or the `error` that ended its decoding."""

    name: str
    frame: Frame | None = None
    error: EllipseFitError | None = None
    path: Path | None = None
    """The file that `frame` was decoded from."""
    channels: Sequence[Frame] = ()
    """All channels at the time and slice of `frame`, if the reader provides them."""

    @property
    def key(self) -> str:
        """The name of the frame in the results: `name`, with ``#index`` in a file of several frames."""
        return format_frame_key(self.name, self.frame.frame_index if self.frame else None)


@dataclass
class Inputs:
    """The result of `discover_inputs`."""

    paths: Sequence[Path]
    """The files and directories that were searched."""
    files: list[InputFile] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """An error message for each unreadable directory."""
    warnings: list[str] = field(default_factory=list)


def _is_image(path: Path) -> bool:
    """Check whether `path` is an image or a video. Unsupported formats count, so that they are reported as failures."""
    return path.suffix.lower() in UNREADABLE_SUFFIXES or get_decoder(path) is not None


def _search_directory(directory: Path, overlay_directory: Path | None, inputs: Inputs) -> list[InputFile]:
    """List the inputs under `directory` in natural order, and add its failures and warnings to `inputs`."""
    paths = filter(_is_image, walk_files(directory, inputs.failures.append))
    files = [InputFile(path.relative_to(directory).as_posix(), path) for path in paths]
    if overlay_directory and overlay_directory.resolve() != directory.resolve():
        overlay_paths = {get_overlay_path(overlay_directory, file.name).resolve() for file in files}
        files = [file for file in files if file.path.resolve() not in overlay_paths]
    files = [file for file in files if not is_overlay(file.path)]
    if not files:
        raise EllipseFitError(
            inputs.failures[-1] if inputs.failures else f"{directory}: no images or videos found, other than overlays"
        )
    images = [file for file in files if not is_mask(file.path, directory)] or files
    if masks := set(files) - set(images):
        inputs.warnings.append(
            f"skipped {len(masks)} segmentation masks, such as {min(masks).path}; pass a mask by name to include it"
        )
    return sorted(images, key=lambda file: get_natural_sort_key(file.name))


def discover_inputs(paths: Sequence[Path], overlay_directory: Path | None = None) -> Inputs:
    """Expand `paths` to image and video files. Directories are searched recursively, in natural order.

    The search skips hidden files, segmentation masks, generated overlays, and the files that overlays in
    `overlay_directory` will replace. A name is relative to the directory that was searched. If names collide, all are
    relative to the common parent directory instead.
    """
    inputs = Inputs(paths)
    files: dict[Path, InputFile] = {}
    for path in paths:
        with wrap_read_errors(path, "an input", allow_empty=True):
            path.stat()
        if path.is_file() and not _is_image(path):  # Fail on a mistyped argument before any output is replaced.
            with wrap_read_errors(path, "an image"):
                read_image_size(path)
        matches = _search_directory(path, overlay_directory, inputs) if path.is_dir() else [InputFile(path.name, path)]
        for file in matches:
            files.setdefault(Path(os.path.abspath(file.path)), file)
    inputs.files = list(files.values())
    if max(Counter(file.name for file in inputs.files).values(), default=0) > 1:
        root = os.path.commonpath(list(files))
        inputs.files = [InputFile(path.relative_to(root).as_posix(), file.path) for path, file in files.items()]
    return inputs


def select_shard(files: list[InputFile], shard: str | None) -> list[InputFile]:
    """Select every n-th file starting with the i-th, for a `shard` of ``"i/n"`` with i counted from 1."""
    if shard is None:
        return files
    if not (match := re.fullmatch(r"(\d+)/(\d+)", shard)) or not 1 <= int(match[1]) <= int(match[2]):
        raise EllipseFitError(f"`shard=` must be i/n with i from 1 to n, such as 2/8; got {shard!r}")
    return files[int(match[1]) - 1 :: int(match[2])]


def read_file_frames(file: InputFile, options: Options) -> Iterator[InputFrame]:
    """Decode the frames of `file` in `options.channel`. A decoding error is raised."""
    for frame in iter_frames(file.path, options.max_pixels, options.channel):
        yield InputFrame(file.name, frame, path=file.path)


def read_input_frames(
    files: Iterable[InputFile],
    options: Options,
    read_frames: Callable[[InputFile, Options], Iterable[InputFrame]] = read_file_frames,
) -> Iterator[InputFrame]:
    """Decode the frames of all `files`. An error ends only its own file, as a last item without a frame."""
    for file in files:
        try:
            with wrap_read_errors(file.path, "an image"):
                for source in read_frames(file, options):
                    assert source.frame
                    options.check_shape(source.frame.pixels)
                    yield source
        except EllipseFitError as error:
            yield InputFrame(file.name, error=error)


def detach_frame(frame: Frame, image: ImageLike) -> Frame:
    """Copy the pixels of `frame` if `image` is in memory: the caller may reuse that buffer while it is queued."""
    return frame if isinstance(image, str | os.PathLike) else frame._replace(pixels=frame.pixels.copy())


def read_source_frames(
    source: PathLike | Iterable[ImageLike], parameter_name: str, options: Options
) -> Iterator[InputFrame]:
    """Decode the argument `parameter_name` of a public function: a directory, a file, or an iterable of images.

    A path gives the same files, names and errors as it does on the command line. The elements of an iterable are named
    by their path or their index, and an invalid element raises.
    """
    if isinstance(source, str | os.PathLike):
        inputs = discover_inputs([Path(source)])
        yield from (InputFrame(os.fspath(source), error=EllipseFitError(failure)) for failure in inputs.failures)
        yield from read_input_frames(inputs.files, options)
        return
    if not isinstance(source, Iterable) or getattr(source, "ndim", 3) < 3:
        raise EllipseFitError(
            f"`{parameter_name}=` must be a directory, a video, a stack or several images; got {source!r:.40}"
        )
    for index, image in enumerate(source):
        name = os.fsdecode(image) if isinstance(image, str | os.PathLike) else str(index)
        for frame in iter_frames(image, options.max_pixels, options.channel):
            options.check_shape(frame.pixels)
            yield InputFrame(name, detach_frame(frame, image))
