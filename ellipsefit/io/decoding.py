"""Selection of the decoder for a file, and the metadata that can be read without decoding it."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.dicom import count_dicom_frames, decode_dicom_frames, is_dicom, read_dicom_scale
from ellipsefit.io.frame import MAX_PIXELS, Frame, Scale
from ellipsefit.io.stills import count_pillow_frames, decode_heif_frames, decode_pillow_frames, read_pillow_size
from ellipsefit.io.tiff import decode_tiff_frames, list_tiff_positions, read_tiff_scale
from ellipsefit.io.video import count_video_frames, decode_video_frames

type Decoder = Callable[[Path, int, bool], Iterator[Frame]]
"""Takes the path, `max_pixels` and `keep_palette_indices`."""

TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".lsm", ".stk", ".svs", ".ndpi"}
VIDEO_SUFFIXES = {
    ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".webm",
    ".wmv",
}  # fmt: skip
PILLOW_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pcx", ".pgm",
    ".png", ".pnm", ".ppm", ".tga", ".webp",
}  # fmt: skip
DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(PILLOW_SUFFIXES, decode_pillow_frames),
    **dict.fromkeys(TIFF_SUFFIXES, decode_tiff_frames),
    **dict.fromkeys(VIDEO_SUFFIXES, decode_video_frames),
    **dict.fromkeys((".heic", ".heif"), decode_heif_frames),
    **dict.fromkeys((".dcm", ".dicom"), decode_dicom_frames),
}
IMAGE_SUFFIXES = DECODERS.keys() - VIDEO_SUFFIXES
# Image formats without a decoder: proprietary microscope formats, camera raw files, and others.
UNREADABLE_SUFFIXES = {
    ".czi", ".nd2", ".lif", ".oib", ".oif", ".oir", ".vsi", ".zvi", ".ims", ".dv", ".dm3", ".dm4", ".emd", ".mrc",
    ".mrxs", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".raw",
    ".fits", ".fit", ".nii", ".nrrd", ".exr", ".jxl", ".psd", ".cine", ".seq", ".mha", ".mhd", ".ser",
}  # fmt: skip
SCALE_READERS: dict[Decoder | None, Callable[[Path], Scale | None]] = {
    decode_tiff_frames: read_tiff_scale,
    decode_dicom_frames: read_dicom_scale,
}
FRAME_COUNTERS: dict[Decoder | None, Callable[[Path], int]] = {
    decode_tiff_frames: lambda path: len(list_tiff_positions(path)),
    decode_dicom_frames: count_dicom_frames,
    decode_video_frames: count_video_frames,
    decode_heif_frames: lambda _: 1,
}


def get_decoder(path: Path) -> Decoder | None:
    """Return the decoder for the suffix or the signature of `path`; None if neither is known."""
    return DECODERS.get(path.suffix.lower()) or (decode_dicom_frames if is_dicom(path) else None)


def decode_frames(path: Path, max_pixels: int = MAX_PIXELS, keep_palette_indices: bool = False) -> Iterator[Frame]:
    """Decode the upright (H, W[, C]) frames of a file. Masks need `keep_palette_indices`."""
    if path.suffix.lower() in UNREADABLE_SUFFIXES:
        raise EllipseFitError(f"{path.suffix.lower()} images cannot be read; export them as TIFF")
    decoder = get_decoder(path) or decode_pillow_frames
    frames = decoder(path, max_pixels, keep_palette_indices)
    first_frames = [] if decoder is decode_video_frames else list(islice(frames, 2))
    if len(first_frames) == 1:
        yield first_frames[0]
    else:
        yield from (frame._replace(frame_index=index) for index, frame in enumerate(chain(first_frames, frames)))


def read_image_size(path: Path) -> tuple[int, int]:
    """Read the upright width and height of the first frame. Pillow's formats are not decoded."""
    is_pillow_format = get_decoder(path) in (None, decode_pillow_frames)
    return read_pillow_size(path) if is_pillow_format else next(decode_frames(path)).size


def read_scale(path: Path) -> Scale | None:
    """Read the pixel size of the first frame from the header; None if the file specifies none."""
    reader = SCALE_READERS.get(get_decoder(path))
    return reader(path) if reader else None


def count_file_frames(path: Path) -> int:
    """Count the frames that `decode_frames` yields, from the headers."""
    return FRAME_COUNTERS.get(get_decoder(path), count_pillow_frames)(path)
